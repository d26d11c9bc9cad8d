"""One small run, whose compiled step many tests share, and the ways from settings to its parts."""

import pytest

from mpjax import data
from mpjax.training import Config, assembly, train
from mpjax.training.parts.context import Sizes
from mpjax.training.problem import Problems
from mpjax.training.resolve import draft, resolve
from tests import tiny

DATA = data.from_arrays(*tiny.stripes(132), *tiny.stripes(30, seed=1))
SETTINGS = tiny.SETTINGS | {"model": "mlp(depth=1)", "width": 8, "epochs": 3}


def config(**changes):
    return Config(**SETTINGS | changes)


def problem_of(config, dataset=None):
    return Problems(dataset).new(draft(config))


def resolved(config, dataset=None):
    """The recipe and the problem, as a new command would find them."""
    problem = problem_of(config, dataset)
    return resolve(config, problem), problem


def task(dataset=DATA, **changes):
    return assembly.build_task(*resolved(config(**changes), dataset))


def built_in_loss(log_prior=None, **settings):
    return assembly.build_loss(draft(Config(**settings)), log_prior, Sizes(batch=1, classes=2))


def trained(out, **changes):
    return train(config(**changes), out, dataset=DATA, verbose=False)


def stop_after(epoch, config, out=None, **options):
    with pytest.raises(KeyboardInterrupt):
        train(config, out, verbose=False, callback=tiny.interrupt_after(epoch), **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
