"""Do the recipe's first steps agree with those of plain PyTorch, from the same weights and batches?

`python benchmarks/recipe_steps.py` needs the `bench` extra. The PyTorch side is written from the description
of cifar10-fast, and shares no code with mpjax. It runs in float64, and again in float32, as ours does.
Training amplifies rounding, and that second run shows by how much.
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
import torch
from _timing import print_header, print_row
from _training import random_examples
from recipe import CIFAR_TRAIN_SIZE, RECIPE
from torch import nn

from mpjax import data
from mpjax.training import Config, assembly, loop, state, step
from mpjax.training.parts.context import StepInfo
from mpjax.training.problem import Problem
from mpjax.training.resolve import resolve
from mpjax.training.task import Task

MEAN, DEVIATION = torch.tensor([125.31, 122.95, 113.87]), torch.tensor([62.99, 62.09, 66.70])
EPOCHS, PEAK_EPOCH, PEAK_STEP_SIZE, MOMENTUM, DECAY = 24, 5, 0.4, 0.9, 5e-4

Batches = list[tuple[np.ndarray, np.ndarray]]
Step = tuple[float, list[np.ndarray]]  # its loss, and the weights after it


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(block(channels, channels), block(channels, channels))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps + super().forward(maps)


def torch_network(width: int, kernels: list[np.ndarray]) -> nn.Module:
    network = nn.Sequential(
        *[block(3, width), block(width, 2 * width), nn.MaxPool2d(2), Residual(2 * width)],
        *[block(2 * width, 4 * width), nn.MaxPool2d(2)],
        *[block(4 * width, 8 * width), nn.MaxPool2d(2), Residual(8 * width)],
        *[nn.MaxPool2d(4), nn.Flatten(), nn.Linear(8 * width, 10, bias=False)],
    )
    for weights, kernel in zip(torch_kernels(network), kernels, strict=True):
        weights.data = torch.tensor(kernel)
    return network


def torch_kernels(network: nn.Module) -> list[torch.Tensor]:
    return [weights for weights in network.parameters() if weights.ndim > 1]


def torch_steps(network: nn.Module, batches: Batches, steps_per_epoch: int) -> Iterator[Step]:
    """The loss is a sum, so the step size and the decay are scaled by the batch size."""
    velocities = {weights: torch.zeros_like(weights) for weights in network.parameters()}
    for number, (images, labels) in enumerate(batches, 1):
        size = np.interp(number / steps_per_epoch, [0, PEAK_EPOCH, EPOCHS], [0, PEAK_STEP_SIZE, 0])
        inputs = (torch.tensor(images, dtype=next(network.parameters()).dtype) - MEAN) / DEVIATION
        logits = network(inputs.permute(0, 3, 1, 2)) / 8
        loss = nn.functional.cross_entropy(logits, torch.tensor(labels).long(), reduction="sum")
        network.zero_grad()
        loss.backward()
        with torch.no_grad():
            for weights, velocity in velocities.items():
                move = -size / len(labels) * (weights.grad + DECAY * len(labels) * weights)
                velocities[weights] = MOMENTUM * velocity + move
                weights += move + MOMENTUM * velocities[weights]
        yield loss.item() / len(labels), [x.detach().numpy().copy() for x in torch_kernels(network)]


def our_kernels(variables: state.Variables) -> list[np.ndarray]:
    """Return the convolutions' weights in order and then the head's, with PyTorch's order of axes."""
    arrays = state.to_arrays(variables)
    convolutions = [np.transpose(x, (3, 2, 0, 1)) for x in arrays.values() if x.ndim == 4]
    return [*map(np.asarray, convolutions), np.transpose(arrays["model.head.kernel"])]


def augmented_batches(task: Task, steps: int) -> Batches:
    (images, labels), keys = task.examples, jax.random.split(jax.random.key(0), steps)
    pairs = zip(keys, task.order(0), strict=False)
    return [(np.asarray(task.augment(key, images[chosen])), labels[chosen]) for key, chosen in pairs]


def our_steps(task: Task, batches: Batches) -> Iterator[Step]:
    take_step, current = jax.jit(functools.partial(step.step, step.gradient)), loop.initial_state(task)
    for images, labels in batches:
        batch = step.Batch(images, labels, StepInfo(current.step, jax.random.key(0), None))
        current = take_step(task.replace(augment=None), current._replace(sums=0 * current.sums), batch)
        yield float(current.sums[step.LOSS]), our_kernels(current.variables)


def gaps(steps: list[Step], exact: list[Step], start: list[np.ndarray]) -> list[float]:
    """Return the largest gap in a loss; and in a layer's weights, over their movement, early and late."""

    def in_weights(index: int) -> float:
        layers = zip(steps[index][1], exact[index][1], start, strict=True)
        return max(np.linalg.norm(a - b) / np.linalg.norm(b - c) for a, b, c in layers)

    return [max(abs(a[0] - b[0]) for a, b in zip(steps, exact, strict=True)), in_weights(1), in_weights(-1)]


def compare_steps(config: Config, steps: int) -> dict[str, list[float]]:
    problem = Problem.of(data.from_arrays(*random_examples(CIFAR_TRAIN_SIZE * config.batch_size // 512)))
    recipe = resolve(config, problem)
    task, plain = (assembly.build_task(x, problem) for x in (recipe, recipe.replace(optimizer="sgd")))
    batches, start = augmented_batches(task, steps), our_kernels(task.start)
    exact = list(torch_steps(torch_network(config.width, start).double(), batches, task.steps_per_epoch))
    runs = {
        "mpjax": our_steps(task, batches),
        "PyTorch in float32": torch_steps(torch_network(config.width, start), batches, task.steps_per_epoch),
        "mpjax with `--optimizer sgd`": our_steps(plain, batches),
    }
    return {name: gaps(list(run), exact, start) for name, run in runs.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=128, help="an epoch has 97 steps at any size")
    options = parser.parse_args(argv)
    config = dataclasses.replace(RECIPE, dtype="float32", width=options.width, batch_size=options.batch_size)
    print_header("Gap from PyTorch in float64", "Loss", "Weights, step 2", f"Weights, step {options.steps}")
    with jax.default_matmul_precision("highest"):
        for name, found in compare_steps(config, options.steps).items():
            print_row(name, *(f"{gap:.1e}" for gap in found))


if __name__ == "__main__":
    main()
