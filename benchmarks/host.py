"""What the host adds to a step: mpjax's loop, beside a bare jitted step over flat arrays.

The model is so small that the device has almost nothing to do. Both gather a batch, train the same deep MLP
and sum the same scores. Runs on the device that JAX finds: `python benchmarks/host.py`.
"""

import argparse
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _timing import describe_machine, median_seconds, print_header, print_row
from _training import CLASSES, mpjax_epoch, random_examples

from mpjax.data import Split
from mpjax.training import Config

BATCH, WIDTH = 16, 16
IMAGE_SHAPE = (4, 4, 1)  # `WIDTH` pixels, so that every layer has as many inputs
ALPHA, STEP_SIZE, MOMENTUM = 2, 0.03, 0.9


def bare_epoch(examples: Split, depth: int, total_steps: int) -> Callable:
    """Return a function that trains one more epoch, with one call of a jitted function for each step."""
    rng, sizes = np.random.default_rng(0), [WIDTH] * depth + [CLASSES]
    layers = [(rng.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, size)), np.zeros(size)) for size in sizes]
    schedule = optax.warmup_cosine_decay_schedule(0, STEP_SIZE, total_steps // 10, total_steps)
    optimizer = optax.sgd(schedule, MOMENTUM)
    sums, count = np.zeros(3), np.int32(0)  # the sums are of the loss, the NLL and the accuracy
    leaves, tree = jax.tree.flatten((layers, optimizer.init(layers), sums, count))
    order = rng.permutation(len(examples.labels)).reshape(-1, BATCH)
    leaves, images, labels, order = jax.device_put((leaves, examples.images, examples.labels, order))

    def objective(layers, images, labels):
        values = images.reshape(BATCH, -1) / 127.5 - 1
        for kernel, bias in layers:
            logits = values @ kernel + bias
            values = jax.nn.relu(logits)
        nll = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        loss = optax.softmax_cross_entropy_with_integer_labels(ALPHA * logits, labels) / ALPHA
        is_correct = logits.argmax(1) == labels
        return loss.mean(), jnp.stack([loss, nll, is_correct]).mean(1)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(leaves, images, labels, order):
        layers, momenta, sums, count = jax.tree.unflatten(tree, leaves)
        chosen = order[count % len(order)]
        gradients, scores = jax.grad(objective, has_aux=True)(layers, images[chosen], labels[chosen])
        updates, momenta = optimizer.update(gradients, momenta)
        return jax.tree.leaves((optax.apply_updates(layers, updates), momenta, sums + scores, count + 1))

    def epoch():
        nonlocal leaves
        for _ in range(len(order)):
            leaves = step(leaves, images, labels, order)
        return leaves

    return epoch


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=8, help="the number of hidden layers")
    parser.add_argument("--steps", type=int, default=390, help="of an epoch")
    parser.add_argument("--rounds", type=int, default=41, help="the epochs that each loop is timed on")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    depth, steps, rounds = options.depth, options.steps, options.rounds
    examples = random_examples(steps * BATCH, IMAGE_SHAPE)
    config = Config(model=f"mlp(depth={depth})", width=WIDTH, batch_size=BATCH, epochs=rounds + 1)
    epochs = {
        "mpjax": mpjax_epoch(config, examples),
        "Bare step": bare_epoch(examples, depth, total_steps=config.epochs * steps),
    }
    times = median_seconds(epochs, rounds)
    print(describe_machine())
    print_header("Loop", "Steps a second", "mpjax's speed ÷ this")
    for name, time in times.items():
        print_row(name, f"{steps / time:,.0f}", f"{time / times['mpjax']:.2f}")


if __name__ == "__main__":
    main()
