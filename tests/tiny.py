"""A data set and a run that train in a moment, and ways to run the command line on them."""

import importlib.util
import json
import runpy
import sys
from pathlib import Path

import jax
import numpy as np

from tests.processes import Process

CLASSES = ("high", "level", "low")
SETTINGS = {"width": 2, "epochs": 6, "batch_size": 16, "validation_fraction": 0.25}
RANDOM = {"augment": True, "dropout": 0.1}  # all that draws on a random stream


def stripes(count, seed=0):
    """Noisy 8×8 images, whose class is the row of a bright stripe."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(200, size=(count, 8, 8, 1), dtype=np.uint8)
    images[np.arange(count), 1 + 3 * labels - labels // 2] += 55
    return images, labels


def write_data(path, seed=0):
    (x_train, y_train), (x_test, y_test) = stripes(132, seed), stripes(30, seed + 1)
    names = np.array(CLASSES)
    np.savez(path, x_train=x_train, y_train=names[y_train], x_test=x_test, y_test=names[y_test])
    return str(path)


def write_table(path):
    """Rows that each stand twice, with a row number, and a class in two spellings."""
    rows = np.random.default_rng(0).integers(1000, size=(60, 2)).tolist() * 2
    lines = []
    for number, (a, b) in enumerate(rows):
        label = "up" if a > b else "down"
        lines.append(f"{number},{a},{b},{'Up' if a > 800 else label}\n")
    Path(path).write_text("row,a,b,label\n" + "".join(lines))
    return str(path)


def flags(**settings):
    words = []
    for name, value in settings.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words += str(value).split()
    return words


def interrupt_after(epoch):
    """A callback for `train` that acts as Ctrl-C."""

    def callback(_, metrics):
        if metrics["epoch"] == epoch:
            raise KeyboardInterrupt

    return callback


def start(*arguments, devices=1):
    """`mpjax` in a process of its own, on simulated CPU devices."""
    return Process(_mpjax, *map(str, arguments), devices=devices)


def _mpjax(*arguments):
    jax.config.update("jax_disable_most_optimizations", True)
    sys.argv = ["mpjax", *arguments]
    runpy.run_module("mpjax", run_name="__main__")


def scripts(folder, monkeypatch):
    """A function that loads a script of this folder, with other values for some of its constants."""
    root = Path(__file__).parent.parent / folder
    monkeypatch.syspath_prepend(root)

    def load(name, **constants):
        spec = importlib.util.spec_from_file_location(name, root / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        return module

    return load


def assert_repeats(got, want):
    """Trees of numbers agree: bit for bit on a CPU, and elsewhere to rounding."""
    tolerance = 0 if jax.default_backend() == "cpu" else 1e-4
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), got, want)


def curves(folder):
    """Each logged epoch's number, training loss and validation NLL."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return np.array([(line["epoch"], line["train"]["loss"], line["validation"]["nll"]) for line in lines])
