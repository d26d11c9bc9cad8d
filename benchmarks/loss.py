"""Time and peak memory of the integer-label loss's value and gradient, beside optax's cross-entropy.

Runs on the device that JAX finds: `python benchmarks/loss.py`.
"""

import functools
import time

import jax
import jax.numpy as jnp
import optax
from _timing import describe_machine, median_seconds

from mpjax.losses import intersection_loss_with_integer_labels

SHAPES = [(50_000, 10), (3_000, 1_000), (384, 50_257)]
# Large enough to lie outside the processor's caches, so that only the algorithm's growth is seen.
GROWTH = [(10_000, 1_000), (100_000, 1_000), (10_000, 10_000)]
LOSSES = {
    "mpjax": lambda logits, labels, alpha: intersection_loss_with_integer_labels(logits, labels, alpha),
    "optax": lambda logits, labels, alpha: optax.softmax_cross_entropy_with_integer_labels(logits, labels),
}


def measure(shape, rounds):
    """Prints one row, and returns mpjax's time."""
    logits_key, labels_key = jax.random.split(jax.random.key(0))
    logits = 3 * jax.random.normal(logits_key, shape)
    arguments = logits, jax.random.randint(labels_key, shape[:1], 0, shape[1]), jnp.float32(2.0)
    calls, compile_time, memory = {}, {}, {}
    for name, loss in LOSSES.items():
        start = time.perf_counter()
        step = jax.jit(jax.value_and_grad(lambda *args, loss=loss: loss(*args).mean()))
        program = step.lower(*arguments).compile()
        compile_time[name] = time.perf_counter() - start
        use = program.memory_analysis()
        memory[name] = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
        calls[name] = functools.partial(program, *arguments)
    times = median_seconds(calls, rounds)
    print(
        f"| {shape[0]:,} × {shape[1]:,} | {times['mpjax'] * 1e3:.2f} | {times['optax'] * 1e3:.2f} "
        f"| {times['mpjax'] / times['optax']:.2f} | {memory['mpjax'] / memory['optax']:.3f} "
        f"| {compile_time['mpjax']:.2f}, {compile_time['optax']:.2f} |",
        flush=True,
    )
    return times["mpjax"]


def main() -> None:
    print(describe_machine())
    print("| Shape | mpjax, ms | optax, ms | Time ratio | Memory ratio | Compile, s (mpjax, optax) |")
    print("|---|---|---|---|---|---|")
    for shape in SHAPES:
        measure(shape, rounds=41)
    base, more_rows, more_classes = (measure(shape, rounds=7) for shape in GROWTH)
    print(f"Ten times the rows takes {more_rows / base:.1f} times as long;", end=" ")
    print(f"ten times the classes, {more_classes / base:.1f}.")


if __name__ == "__main__":
    main()
