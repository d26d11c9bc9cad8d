"""What a run says as it goes."""

import functools
from collections.abc import Callable
from pathlib import Path

import jax

from mpjax._core.text import printable
from mpjax._runs.records import LOSSES, Json
from mpjax.data import Dataset, labels
from mpjax.training import devices
from mpjax.training.config import Config
from mpjax.training.problem import Problem

Log = Callable[[str], None]


def logger(verbose: bool) -> Log:
    return functools.partial(print, flush=True) if verbose and devices.is_leader() else lambda _: None


def idle(config: Config, source: Dataset, split: Dataset) -> list[str]:
    """Settings that cannot act as they are given. `Config` keeps them, as a folder's name depends on them."""
    count, divided = len(split.train.labels), source.validation is not None
    drawn = count < len(source.train.labels) or config.label_noise
    notes = {
        "--validation-fraction is not used: the data has its own validation split": divided,
        "--split-seed has no effect: no examples are drawn": config.split_seed and not drawn,
        f"--batch-size is cut to the {count:,} training examples": (config.batch_size or 0) > count,
        "--hidden-weight has no effect: at --hidden-alpha 1 the penalty is 0": config.hidden_alpha == 1,
        "--step-factor has no effect: the run ends before --step-epochs brings a drop": (
            config.schedule == "step" and config.step_epochs >= config.epochs
        ),
        "--init-std has no effect on the weights of --init-from": config.init_std and config.init_from,
    }
    return [note for note, applies in notes.items() if applies]


def introduction(config: Config, description: Json, folder: Path) -> str:
    loss = f"the {config.objective} objective"
    if config.takes("alpha"):
        loss += f" (alpha {config.alpha:g}, {config.prior} prior)"
    if config.doubt:
        loss += f" and doubt {config.doubt:g}"
    else:
        loss = next((config.methods[name] for name in LOSSES[1:] if name in config.methods), loss)
    facts = description["data"]
    sizes = ", ".join(f"{size:,} {name}" for name, size in facts["sizes"].items())
    inputs = "x".join(map(str, facts["image_shape"])) + (" features" if facts["features"] else " images")
    model = f"{config.model} at width {config.width}" if config.width else config.model
    lines = [
        f"Data: {config.data}: {len(facts['class_names'])} classes of {inputs}; {sizes}",
        f"Model: {model}, with {loss}",
        f"Device: {description['device']} (JAX {jax.__version__})",
        f"Run folder: {folder}",
    ]
    return "\n".join(map(printable, lines))


def progress(metrics: Json, has_sets: bool) -> str:
    word = "covering rate" if has_sets else "accuracy"
    parts = [f"loss {metrics['train']['loss']:.4f}", f"{word} {metrics['train']['accuracy']:.1%}"]
    if validation := metrics.get("validation"):
        parts.append(f"validation {word} {validation['accuracy']:.1%}, NLL {validation['nll']:.3f}")
    return f"{', '.join(parts)} ({metrics['seconds']:.1f} s)"


def conclusion(summary: Json, config: Config, problem: Problem) -> str:
    test, fitted = summary["test"], summary["temperature"]
    if problem.dataset.splits["test"].has_sets:
        return f"Test covering rate {test['accuracy']:.2%}, NLL of the sets {test['nll']:.3f}"
    line = f"Test accuracy {test['accuracy']:.2%}"
    has_tail = config.imbalance or labels.is_long_tailed(problem.dataset.train.labels)
    if has_tail and "balanced_accuracy" in test:  # an earlier format may lack it
        line += f", balanced accuracy {test['balanced_accuracy']:.2%}"
    line += f", NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if fitted and not fitted["at_limit"]:
        test = summary["readouts"]["temperature"]["test"]
        line += f"; at temperature {fitted['value']:.2f}, NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if problem.dataset.test_copies:
        line += f" ({copies(problem)})"
    return line


def copies(problem: Problem) -> str:
    return (
        f"{problem.dataset.test_copies:,} of the {problem.sizes['test']:,} test examples are also in training"
    )
