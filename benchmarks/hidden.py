"""What the hidden penalty adds to a training step of `vanilla`: `python benchmarks/hidden.py`."""

import functools

import numpy as np
from _timing import describe_machine, median_seconds

from mpjax import data
from mpjax.training import Config
from mpjax.training.assembly import build_job
from mpjax.training.problem import Problem
from mpjax.training.trainer import Trainer

SHAPE = (512, 32, 32, 3)


def main() -> None:
    images = np.random.default_rng(0).integers(256, size=SHAPE, dtype=np.uint8)
    problem = Problem(data.from_arrays(images, np.arange(len(images)) % 10))
    trainers = {"off": Config(width=16), "on": Config(width=16, hidden_weight=0.3)}
    epochs = {
        name: functools.partial(Trainer(build_job(c, problem)).run_epoch, {}) for name, c in trainers.items()
    }
    times = median_seconds(epochs, rounds=31)
    print(f"{describe_machine()}: the penalty makes a step {times['on'] / times['off']:.3f} times as long")


if __name__ == "__main__":
    main()
