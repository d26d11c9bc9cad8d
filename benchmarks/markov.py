"""The soft bound of a 16-state chain: run time and compile time beside a plain forward algorithm, and
float32 against float64.

Runs on the device that JAX finds: `python benchmarks/markov.py`.
"""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from _timing import describe_machine, median_seconds

from mpjax.variables import markov

STATES, LENGTHS, ALPHA = 16, (1_000, 10_000), 2.0


def plain_forward(chain, alpha, prior):
    """log P_α by the textbook recursion, which handles no zeros and no α = ∞."""

    def advance(message, step):
        return jax.nn.logsumexp(message[:, None] + step, axis=0), None

    pairs = zip(chain, prior, strict=True)
    start, steps = (alpha * (jax.nn.log_softmax(q) - jax.nn.log_softmax(p)) for q, p in pairs)
    return -jax.nn.logsumexp(jax.lax.scan(advance, start, steps)[0]) / alpha


BOUNDS = {
    "mpjax": lambda chain, alpha, prior: markov.log_soft_probability(chain, alpha, prior=prior),
    "plain": plain_forward,
}
TASKS = {"value": lambda function: function, "value and gradient": jax.value_and_grad}


def inputs(length, dtype=np.float32):
    """The same numbers in either type."""
    rng = np.random.default_rng(0)
    shapes = (STATES,), (length - 1, STATES, STATES)
    chain, prior = (markov.Chain(*(rng.standard_normal(s, np.float32) for s in shapes)) for _ in range(2))
    return jax.tree.map(lambda array: jnp.asarray(array, dtype), (chain, ALPHA, prior))


def measure_time(task, length, rounds=11):
    arguments, calls, compile_time = inputs(length), {}, {}
    for name, bound in BOUNDS.items():
        jax.clear_caches()
        start = time.perf_counter()
        program = jax.jit(TASKS[task](bound)).lower(*arguments).compile()
        compile_time[name] = time.perf_counter() - start
        calls[name] = functools.partial(program, *arguments)
    times = median_seconds(calls, rounds)
    print(
        f"| {task} | {length:,} | {times['mpjax'] * 1e3:.1f} | {times['plain'] * 1e3:.1f} "
        f"| {times['mpjax'] / times['plain']:.2f} "
        f"| {compile_time['mpjax']:.2f}, {compile_time['plain']:.2f} |",
        flush=True,
    )


def measure_error(length):
    def evaluate(bound, dtype):
        value, gradient = jax.jit(jax.value_and_grad(bound))(*inputs(length, dtype))
        return float(value), np.asarray(gradient.transition_logits)

    with jax.enable_x64():
        exact_value, exact_gradient = evaluate(plain_forward, np.float64)
    for name, bound in BOUNDS.items():
        value, gradient = evaluate(bound, np.float32)
        errors = abs(value / exact_value - 1), np.abs(gradient - exact_gradient).max()
        print(f"| {name} | {length:,} | {errors[0]:.1e} | {errors[1]:.1e} |", flush=True)


def main() -> None:
    print(describe_machine())
    print("| Task | Length | mpjax, ms | Plain, ms | Time ratio | Compile, s (mpjax, plain) |")
    print("|---|---|---|---|---|---|")
    for task in TASKS:
        for length in LENGTHS:
            measure_time(task, length)
    print("\n| Float32 | Length | Relative error of the value | Largest error in the gradient |")
    print("|---|---|---|---|")
    for length in LENGTHS:
        measure_error(length)


if __name__ == "__main__":
    main()
