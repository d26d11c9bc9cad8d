"""Write the messages that a run prints."""

import functools
from collections.abc import Callable
from pathlib import Path

import jax

from mpjax._core.text import printable
from mpjax._runs.records import Json
from mpjax.data import labels
from mpjax.training.config import Config
from mpjax.training.devices import sharding
from mpjax.training.problem import Problem

Log = Callable[[str], None]


def logger(verbose: bool) -> Log:
    if verbose and sharding.is_leader():
        return functools.partial(print, flush=True)
    return silent


def silent(_: str) -> None:
    pass


def introduction(config: Config, description: Json, folder: Path) -> str:
    facts = description["data"]
    sizes = ", ".join(f"{size:,} {name}" for name, size in facts["sizes"].items())
    shape = "x".join(map(str, facts["image_shape"]))
    inputs = f"{shape} features" if facts["features"] else f"{shape} images"
    model = f"{config.model} at width {config.width}" if config.width else config.model
    lines = [
        f"Data: {config.data}: {len(facts['class_names'])} classes of {inputs}; {sizes}",
        f"Model: {model}, with {_loss_in_words(config)}",
        f"Device: {description['device']} (JAX {jax.__version__})",
        f"Run folder: {folder}",
    ]
    return "\n".join(map(printable, lines))


def _loss_in_words(config: Config) -> str:
    for setting in ("label_smoothing", "focal_gamma"):
        if setting in config.methods:
            return config.methods[setting]
    words = f"the {config.objective} objective"
    if config.takes("alpha"):
        words += f" (alpha {config.alpha:g}, {config.prior} prior)"
    if config.doubt:
        words += f" and doubt {config.doubt:g}"
    return words


def epoch_line(metrics: Json, has_sets: bool) -> str:
    word = "covering rate" if has_sets else "accuracy"
    parts = [f"loss {metrics['train']['loss']:.4f}", f"{word} {metrics['train']['accuracy']:.1%}"]
    validation = metrics.get("validation")
    if validation:
        parts.append(f"validation {word} {validation['accuracy']:.1%}, NLL {validation['nll']:.3f}")
    return f"{', '.join(parts)} ({metrics['seconds']:.1f} s)"


def conclusion(summary: Json, config: Config, problem: Problem) -> str:
    test, fitted = summary["test"], summary["temperature"]
    if problem.dataset.splits["test"].has_sets:
        return f"Test covering rate {test['accuracy']:.2%}, NLL of the sets {test['nll']:.3f}"
    line = f"Test accuracy {test['accuracy']:.2%}"
    has_tail = config.imbalance or labels.is_long_tailed(problem.dataset.train.labels)
    if has_tail and "balanced_accuracy" in test:
        line += f", balanced accuracy {test['balanced_accuracy']:.2%}"
    line += f", NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if fitted and not fitted["at_limit"]:
        test = summary["readouts"]["temperature"]["test"]
        line += f"; at temperature {fitted['value']:.2f}, NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if problem.dataset.test_copies:
        line += f" ({copies(problem)})"
    return line


def copies(problem: Problem) -> str:
    count, total = problem.dataset.test_copies, problem.sizes["test"]
    return f"{count:,} of the {total:,} test examples are also in training"
