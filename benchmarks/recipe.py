"""Test accuracy and training time of `resnet9` under the recipe of cifar10-fast, compilation apart.

Runs on the device that JAX finds: `python benchmarks/recipe.py [--data PATH]`.
"""

import dataclasses

import tyro

from mpjax.data import load
from mpjax.training import Config, devices
from mpjax.training.assembly import build_job
from mpjax.training.checks import check
from mpjax.training.problem import split_data
from mpjax.training.trainer import Trainer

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
    problem = split_data(config, load(data))
    check(config, problem)
    rehearsal = Trainer(build_job(config, problem))
    first, second = (rehearsal.run_epoch({})["seconds"] for _ in range(2))
    print(f"{devices.describe()}: {epochs} epochs at width {width}, compiled in {first - second:.1f} s\n")
    print("| Seed | Test accuracy | Training, s |\n|---|---|---|")
    for seed in range(seeds):
        trainer = Trainer(build_job(dataclasses.replace(config, seed=seed), problem))
        seconds = sum(trainer.run_epoch({})["seconds"] for _ in range(epochs))
        images, labels = problem.held_out["test"]
        accuracy = (trainer.job.class_scores(trainer.state, images).argmax(1) == labels).mean()
        print(f"| {seed} | {accuracy:.2%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
