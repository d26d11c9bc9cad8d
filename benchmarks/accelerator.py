"""The accelerator's figures: speed beside PyTorch in bfloat16, then ResNet-9's accuracy and time on CIFAR-10.

Needs the `bench` extra, with `cuda` or `tpu`: `python benchmarks/accelerator.py [--data PATH]`.
"""

import dataclasses
import time

import training  # first, as it sets how JAX allocates a GPU's memory

# isort: split
import tyro

from mpjax.data import load
from mpjax.training import Config, devices
from mpjax.training.assembly import build_trainer, split_data

RECIPE = Config(
    model="resnet9",
    dtype="bfloat16",
    augment=True,
    label_smoothing=0.2,
    batch_size=512,
    learning_rate=0.4,
    weight_decay=5e-4,
    warmup=0.2,
    validation_fraction=0,
)


def time_to_accuracy(data: str, epochs: int, seeds: int, width: int) -> None:
    config = dataclasses.replace(RECIPE, epochs=epochs, width=width)
    dataset = split_data(config, load(data))
    rehearsal = build_trainer(config, dataset)
    first, second = (rehearsal.run_epoch({})["seconds"] for _ in range(2))
    print(
        f"\nresnet9 on {data}, {epochs} epochs, on {devices.describe()}; compiled in {first - second:.1f} s"
    )
    print("| Seed | Test accuracy | Training, s |\n|---|---|---|")
    for seed in range(seeds):
        trainer = build_trainer(dataclasses.replace(config, seed=seed), dataset)
        start = time.perf_counter()
        for _ in range(epochs):
            trainer.run_epoch({})
        seconds = time.perf_counter() - start
        accuracy = (trainer.class_scores(dataset.test.images).argmax(1) == dataset.test.labels).mean()
        print(f"| {seed} | {accuracy:.2%} | {seconds:.1f} |", flush=True)


def main(data: str = "cifar10", epochs: int = 35, seeds: int = 3, width: int = 64) -> None:
    devices.keep_compilations()
    training.main("bfloat16")
    time_to_accuracy(data, epochs, seeds, width)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
