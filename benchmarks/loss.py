"""Time and peak memory of the integer-label loss's value and gradient, beside optax's cross-entropy.

Runs on the device that JAX finds: `python benchmarks/loss.py`.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import optax
from _timing import compile_timed, describe_machine, median_seconds, print_header, print_row, rows_by_columns

from mpjax.losses import intersection_loss_with_integer_labels

SHAPES = ((50_000, 10), (3_000, 1_000), (384, 50_257))
GROWTH_FROM = (10_000, 1_000)  # outside the processor's caches, so that only the algorithm's growth is seen


def mpjax_loss(logits: jax.Array, labels: jax.Array, alpha: jax.Array) -> jax.Array:
    return intersection_loss_with_integer_labels(logits, labels, alpha).mean()


def optax_loss(logits: jax.Array, labels: jax.Array, alpha: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def measure(rows: int, classes: int, rounds: int) -> float:
    """Print the table's row for logits of this shape, and return mpjax's time."""
    logits_key, labels_key = jax.random.split(jax.random.key(0))
    logits = 3 * jax.random.normal(logits_key, (rows, classes))
    labels = jax.random.randint(labels_key, (rows,), 0, classes)
    arguments = logits, labels, jnp.float32(2.0)
    calls, compile_times, memory = {}, {}, {}
    for name, loss in (("mpjax", mpjax_loss), ("optax", optax_loss)):
        program, compile_times[name] = compile_timed(jax.value_and_grad(loss), *arguments)
        use = program.memory_analysis()
        memory[name] = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
        calls[name] = functools.partial(program, *arguments)
    times = median_seconds(calls, rounds)
    print_row(
        f"{rows:,} × {classes:,}",
        f"{times['mpjax'] * 1e3:.3f}",
        f"{times['optax'] * 1e3:.3f}",
        f"{times['mpjax'] / times['optax']:.2f}",
        f"{memory['mpjax'] / memory['optax']:.3f}",
        f"{compile_times['mpjax']:.2f}, {compile_times['optax']:.2f}",
    )
    return times["mpjax"]


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shapes", type=rows_by_columns, nargs="+", default=SHAPES, help="of the logits, such as 1000x10"
    )
    parser.add_argument(
        "--growth-from",
        type=rows_by_columns,
        default=GROWTH_FROM,
        help="a shape that is timed again with ten times the rows, and with ten times the classes",
    )
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    print(describe_machine())
    print_header("Shape", "mpjax, ms", "optax, ms", "Time ratio", "Memory ratio", "Compile, s (mpjax, optax)")
    for rows, classes in options.shapes:
        measure(rows, classes, rounds=41)
    rows, classes = options.growth_from
    base = measure(rows, classes, rounds=7)
    more_rows = measure(10 * rows, classes, rounds=7)
    more_classes = measure(rows, 10 * classes, rounds=7)
    print(f"\nTen times the rows takes {more_rows / base:.1f} times as long.")
    print(f"Ten times the classes takes {more_classes / base:.1f} times as long.")


if __name__ == "__main__":
    main()
