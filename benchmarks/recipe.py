"""Test accuracy and training time of `resnet9` under the recipe of cifar10-fast, compilation apart.

Runs on the device that JAX finds: `python benchmarks/recipe.py [--data PATH]`.
"""

import dataclasses

import tyro

from mpjax.data import load
from mpjax.training import Config, devices
from mpjax.training.assembly import build_trainer, check, split_data

RECIPE = Config(
    model="resnet9",
    dtype="bfloat16",
    objective="likelihood",
    augment=True,
    cutout=8,
    batch_size=512,
    learning_rate=0.4,
    nesterov=True,
    weight_decay=5e-4,
    schedule="linear",
    warmup=0.21,  # 5 epochs of 24
    validation_fraction=0,
)


def main(data: str = "cifar10", epochs: int = 24, seeds: int = 3, width: int = 64) -> None:
    config = dataclasses.replace(RECIPE, epochs=epochs, width=width)
    dataset = split_data(config, load(data))
    check(config, dataset)
    rehearsal = build_trainer(config, dataset)
    first, second = (rehearsal.run_epoch({})["seconds"] for _ in range(2))
    print(f"{devices.describe()}: {epochs} epochs at width {width}, compiled in {first - second:.1f} s\n")
    print("| Seed | Test accuracy | Training, s |\n|---|---|---|")
    for seed in range(seeds):
        trainer = build_trainer(dataclasses.replace(config, seed=seed), dataset)
        seconds = sum(trainer.run_epoch({})["seconds"] for _ in range(epochs))
        accuracy = (trainer.class_scores(dataset.test.images).argmax(1) == dataset.test.labels).mean()
        print(f"| {seed} | {accuracy:.2%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
