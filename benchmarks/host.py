"""What the host adds to a step: mpjax's loop, beside a bare jitted step over flat arrays.

The model is so small that the device has almost nothing to do. Both gather a batch, train the same deep MLP
and keep the same figures. Runs on the device that JAX finds: `python benchmarks/host.py`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from _timing import describe_machine, median_seconds

from mpjax import data
from mpjax.training import Config
from mpjax.training.assembly import build_job
from mpjax.training.problem import Problem
from mpjax.training.trainer import Trainer

BATCH, WIDTH, CLASSES = 16, 16, 10


def bare_epoch(images, labels, depth, total_steps):
    rng, sizes = np.random.default_rng(0), [WIDTH] * depth + [CLASSES]
    layers = [(rng.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, size)), np.zeros(size)) for size in sizes]
    optimizer = optax.sgd(optax.warmup_cosine_decay_schedule(0, 0.03, total_steps // 10, total_steps), 0.9)
    leaves, tree = jax.tree.flatten((layers, optimizer.init(layers), np.zeros(3), np.int32(0)))
    leaves = jax.device_put(leaves)
    fixed = jax.device_put((images, labels, rng.permutation(len(labels)).reshape(-1, BATCH)))

    def objective(layers, images, labels):
        values = images.reshape(BATCH, -1) / 127.5 - 1
        for kernel, bias in layers:
            logits = values @ kernel + bias
            values = jax.nn.relu(logits)
        nll, loss = (optax.softmax_cross_entropy_with_integer_labels(a * logits, labels) / a for a in (1, 2))
        return loss.mean(), jnp.stack([loss, nll, logits.argmax(1) == labels]).mean(1)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(leaves, images, labels, order):
        layers, momenta, sums, count = jax.tree.unflatten(tree, leaves)
        chosen = order[count % len(order)]
        gradients, figures = jax.grad(objective, has_aux=True)(layers, images[chosen], labels[chosen])
        updates, momenta = optimizer.update(gradients, momenta)
        return jax.tree.leaves((optax.apply_updates(layers, updates), momenta, sums + figures, count + 1))

    def epoch():
        nonlocal leaves
        for _ in range(len(labels) // BATCH):
            leaves = step(leaves, *fixed)
        return leaves

    return epoch


def main(depth: int = 8, steps: int = 390, rounds: int = 41) -> None:
    images = np.random.default_rng(0).integers(256, size=(steps * BATCH, 4, 4, 1), dtype=np.uint8)
    labels = np.arange(len(images)) % CLASSES
    config = Config(model=f"mlp(depth={depth})", width=WIDTH, batch_size=BATCH, epochs=rounds + 1)
    trainer = Trainer(build_job(config, Problem(data.from_arrays(images, labels))))
    bare = bare_epoch(images, labels, depth, config.epochs * steps)
    times = median_seconds({"mpjax": lambda: trainer.run_epoch({}), "Bare step": bare}, rounds)
    print(f"{describe_machine()}\n\n| Loop | Steps a second | mpjax's speed ÷ this |\n|---|---|---|")
    for name, time in times.items():
        print(f"| {name} | {steps / time:,.0f} | {time / times['mpjax']:.2f} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
