"""The soft bound of a 16-state chain: run time and compile time beside a plain forward algorithm, and
float32 against float64.

Runs on the device that JAX finds: `python benchmarks/markov.py`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from _timing import compile_timed, describe_machine, median_seconds, print_header, print_row

from mpjax.variables import markov

STATES, LENGTHS, ALPHA = 16, (1_000, 10_000), 2.0


def plain_forward(chain: markov.Chain, alpha: jax.Array, prior: markov.Chain) -> jax.Array:
    """Return log P_α by the textbook recursion, which handles no zeros and no α = ∞."""

    def scaled_log_ratio(logits, prior_logits):
        return alpha * (jax.nn.log_softmax(logits) - jax.nn.log_softmax(prior_logits))

    def advance(message, transitions):
        return jax.nn.logsumexp(message[:, None] + transitions, axis=0), None

    first_message = scaled_log_ratio(chain.initial_logits, prior.initial_logits)
    transitions = scaled_log_ratio(chain.transition_logits, prior.transition_logits)
    last_message, _ = jax.lax.scan(advance, first_message, transitions)
    return -jax.nn.logsumexp(last_message) / alpha


BOUNDS = {
    "mpjax": lambda chain, alpha, prior: markov.log_soft_probability(chain, alpha, prior=prior),
    "plain": plain_forward,
}
TASKS = {"value": lambda function: function, "value and gradient": jax.value_and_grad}


def random_arguments(length: int, dtype: type = np.float32) -> tuple:
    """Return a chain, α and a prior, whose numbers are the same in either type."""
    rng = np.random.default_rng(0)

    def random_chain():
        initial_logits = rng.standard_normal(STATES, np.float32)
        return markov.Chain(initial_logits, rng.standard_normal((length - 1, STATES, STATES), np.float32))

    return jax.tree.map(lambda array: jnp.asarray(array, dtype), (random_chain(), ALPHA, random_chain()))


def measure_time(task: str, length: int, rounds: int = 11) -> None:
    arguments, calls, compile_times = random_arguments(length), {}, {}
    for name, bound in BOUNDS.items():
        jax.clear_caches()
        program, compile_times[name] = compile_timed(TASKS[task](bound), *arguments)
        calls[name] = functools.partial(program, *arguments)
    times = median_seconds(calls, rounds)
    print_row(
        task,
        f"{length:,}",
        f"{times['mpjax'] * 1e3:.1f}",
        f"{times['plain'] * 1e3:.1f}",
        f"{times['mpjax'] / times['plain']:.2f}",
        f"{compile_times['mpjax']:.2f}, {compile_times['plain']:.2f}",
    )


def measure_error(length: int) -> None:
    def evaluate(bound, dtype):
        value, gradient = jax.jit(jax.value_and_grad(bound))(*random_arguments(length, dtype))
        return float(value), np.asarray(gradient.transition_logits)

    with jax.enable_x64():
        exact_value, exact_gradient = evaluate(plain_forward, np.float64)
    for name, bound in BOUNDS.items():
        value, gradient = evaluate(bound, np.float32)
        value_error, gradient_error = abs(value / exact_value - 1), np.abs(gradient - exact_gradient).max()
        print_row(name, f"{length:,}", f"{value_error:.1e}", f"{gradient_error:.1e}")


def main() -> None:
    print(describe_machine())
    print_header("Task", "Length", "mpjax, ms", "Plain, ms", "Time ratio", "Compile, s (mpjax, plain)")
    for task in TASKS:
        for length in LENGTHS:
            measure_time(task, length)
    print_header("Float32", "Length", "Relative error of the value", "Largest error in the gradient")
    for length in LENGTHS:
        measure_error(length)


if __name__ == "__main__":
    main()
