"""Test accuracy and training time under the recipe of cifar10-fast, compilation apart.

Runs on the device that JAX finds: `python benchmarks/recipe.py [--data PATH]`.
"""

import argparse
import dataclasses
import itertools
import sys
import time
from pathlib import Path

from _timing import describe_machine, print_header, print_row
from _training import endless_epochs, random_examples

from mpjax.data import Dataset, from_arrays, load
from mpjax.errors import InputError
from mpjax.training import Config
from mpjax.training.assembly import build_task
from mpjax.training.problem import Problems
from mpjax.training.resolve import draft, resolve
from mpjax.training.scoring import class_scores

RECIPE = Config(
    model="cifar10_fast",
    head_gain=0.333,
    dtype="bfloat16",
    objective="likelihood",
    augment=True,
    cutout=8,
    epochs=24,
    batch_size=512,
    learning_rate=0.4,
    optimizer="sutskever",
    nesterov=True,
    weight_decay=5e-4,
    schedule="linear",
    warmup=0.208,  # 5 epochs of 24
    validation_fraction=0,
)
CIFAR_TRAIN_SIZE = 50_000


def load_or_make(source: str, train_size: int | None) -> Dataset:
    if source != "random":
        return load(source)
    print("The images are random, so the accuracy is that of chance. --data names a copy of CIFAR-10.")
    count = train_size or CIFAR_TRAIN_SIZE
    train, test = random_examples(count), random_examples(count // 5, seed=1)
    return from_arrays(train.images, train.labels, test.images, test.labels)


def time_recipe(config: Config, source: str, seeds: int) -> None:
    """Train on each seed, and print its row as it ends."""
    start = time.perf_counter()
    problem = Problems(load_or_make(source, config.train_size)).new(draft(config))
    recipe = resolve(config, problem)
    loading = time.perf_counter() - start
    print(f"Loaded {problem.sizes['train']:,} training images ({Path(source).name}) in {loading:.1f} s.")

    warm_up = itertools.islice(endless_epochs(build_task(recipe, problem)), 2)
    first_epoch, second_epoch = (metrics["seconds"] for _, metrics in warm_up)
    print(f"Compiled in {first_epoch - second_epoch:.1f} s. An epoch takes {second_epoch:.2f} s.")
    print_header("Seed", "Test accuracy", "Training, s")
    images, labels = problem.held_out["test"]
    for seed in range(seeds):
        task = build_task(recipe.replace(seed=seed), problem)
        epochs, seconds = endless_epochs(task), 0.0
        for _ in range(config.epochs):
            state, metrics = next(epochs)
            seconds += metrics["seconds"]
        predictions = class_scores(task, state.variables, images).argmax(axis=1)
        print_row(seed, f"{(predictions == labels).mean():.2%}", f"{seconds:.1f}")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", default="cifar10", help="cifar10, the path of a copy, or random to measure the time alone"
    )
    parser.add_argument("--epochs", type=int, default=RECIPE.epochs)
    parser.add_argument("--seeds", type=int, default=3, help="how many runs")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--train-size", type=int, help="how many images to train on; by default all")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    print(f"{describe_machine()}: {options.epochs} epochs at width {options.width}")
    try:
        config = dataclasses.replace(
            RECIPE, epochs=options.epochs, width=options.width, train_size=options.train_size
        )
        time_recipe(config, options.data, options.seeds)
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
