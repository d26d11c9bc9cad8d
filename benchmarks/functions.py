"""Each function's value and gradient, beside its formula typed straight in `jax.nn`.

The prior is not uniform, α is traced, and the gradient is in the logits. The formulas handle neither zeros
nor α = ∞. Runs on the device that JAX finds: `python benchmarks/functions.py [--only NAME ...]`.
"""

import argparse
import functools
import inspect
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _timing import compile_timed, describe_machine, median_seconds, print_header, print_row, rows_by_columns
from jax.nn import log_softmax, logsumexp, softmax

import mpjax
from mpjax import losses, renyi, sets

SHAPES = ((20_000, 10), (1_000, 1_000), (32, 50_257))

# A formula's parameters are named for the arguments that it gets: the logits z, the oracle's logits r, the
# labels' probabilities y, `alpha`, and the prior's logits p.


def log_soft_probability(z, alpha, p):
    return -logsumexp(alpha * (log_softmax(z) - log_softmax(p)), -1) / alpha


def log_max_probability(z, p):
    return jnp.min(log_softmax(p) - log_softmax(z), -1)


def skeleton(z, alpha, p):
    return softmax(alpha * (z - p))


def log_likelihood(z, r, p):
    return logsumexp(log_softmax(z) + log_softmax(r) - log_softmax(p), -1) + log_max_probability(r, p)


def log_intersection(z, r, alpha, p):
    return log_likelihood(z, r, p) + log_soft_probability(z, alpha, p)


def log_renyi_probability(z, alpha, p):
    return -logsumexp(alpha * log_softmax(z) + (1 - alpha) * log_softmax(p), -1) / alpha


def intersection_loss(z, y, alpha, p):
    return logsumexp(alpha * (z - p), -1) / alpha - logsumexp(z - p + jnp.log(y), -1)


def hidden_penalty(z, alpha):
    return logsumexp(alpha * z, -1) / alpha - logsumexp(z, -1) + (1 - 1 / alpha) * np.log(z.shape[-1])


def posterior(z, r, p):
    return softmax(z + r - p)


def log_subset_likelihood(z, r, alpha):
    return log_soft_probability(r, alpha, z)


def log_subset_intersection(z, r, alpha, p):
    return log_soft_probability(r, alpha, z) + log_soft_probability(z, alpha, p)


def log_renyi_intersection(z, r, alpha, p):
    return log_likelihood(z, r, p) + log_renyi_probability(z, alpha, p)


def total_and_overlap(z, r, alpha, p):
    """Return the sum of the two events' probabilities, and that of their intersection under independence."""
    model, oracle = jnp.exp(log_soft_probability(z, alpha, p)), jnp.exp(log_soft_probability(r, alpha, p))
    return model + oracle, model * oracle * jnp.sum(softmax(z) * softmax(r) / softmax(p), -1)


def symmetric_difference(z, r, alpha, p):
    total, overlap = total_and_overlap(z, r, alpha, p)
    return total - 2 * overlap


def union(z, r, alpha, p):
    total, overlap = total_and_overlap(z, r, alpha, p)
    return total - overlap


def jaccard(z, r, alpha, p):
    total, overlap = total_and_overlap(z, r, alpha, p)
    return overlap / (total - overlap)


CORE_FORMULAS = {
    mpjax.log_soft_probability: log_soft_probability,
    mpjax.log_max_probability: log_max_probability,
    mpjax.skeleton: skeleton,
    mpjax.log_likelihood: log_likelihood,
    mpjax.log_intersection: log_intersection,
    mpjax.log_renyi_probability: log_renyi_probability,
    losses.intersection_loss: intersection_loss,
    losses.hidden_penalty: hidden_penalty,
}
OTHER_FORMULAS = {
    mpjax.posterior: posterior,
    mpjax.log_subset_likelihood: log_subset_likelihood,
    mpjax.log_subset_intersection: log_subset_intersection,
    renyi.log_renyi_intersection: log_renyi_intersection,
    sets.symmetric_difference: symmetric_difference,
    sets.union: union,
    sets.jaccard: jaccard,
}


class Ratios(NamedTuple):
    """mpjax's costs over the formula's."""

    time: float
    temporary_memory: float
    compile_time: float


def compile_gradient(
    function: Callable, weights: jax.Array, arguments: list[jax.Array]
) -> tuple[jax.stages.Compiled, float]:
    """Return the compiled value and gradient of the function's sum, and the lesser of two compile times."""

    def total(weights, *arguments):
        result = function(*arguments)
        if result.ndim == 2:
            result = result * weights  # a distribution sums to 1, whose gradient would be 0
        return result.sum()

    times = []
    for _ in range(2):
        jax.clear_caches()
        program, time = compile_timed(jax.value_and_grad(total, argnums=1), weights, *arguments)
        times.append(time)
    return program, min(times)


def measure(function: Callable, formula: Callable, shape: tuple[int, int], rounds: int) -> Ratios:
    z, r, weights = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    inputs = {"z": 3 * z, "r": r, "y": softmax(r), "alpha": np.float32(2), "p": weights[0]}
    names = list(inspect.signature(formula).parameters)
    weights, arguments = jax.device_put((weights, [inputs[name] for name in names]))

    def call_mpjax(*arguments):
        if "p" in names:
            *others, prior_logits = arguments
            return function(*others, prior_logits=prior_logits)
        return function(*arguments)

    calls, gradients, memory, compile_times = {}, {}, {}, {}
    for name, contender in (("mpjax", call_mpjax), ("formula", formula)):
        program, compile_times[name] = compile_gradient(contender, weights, arguments)
        memory[name] = max(1, program.memory_analysis().temp_size_in_bytes)
        calls[name] = functools.partial(program, weights, *arguments)
        _, gradients[name] = calls[name]()
    tolerance = 1e-3 * np.abs(gradients["formula"]).max()
    np.testing.assert_allclose(gradients["mpjax"], gradients["formula"], atol=tolerance)
    times = median_seconds(calls, rounds)
    return Ratios(*(costs["mpjax"] / costs["formula"] for costs in (times, memory, compile_times)))


def print_table(formulas: dict[Callable, Callable], shapes: Sequence[tuple[int, int]], rounds: int) -> None:
    print_header("Function", "Time", "Temporary memory", "Compile time")
    time_ratios = []
    for function, formula in formulas.items():
        by_shape = [measure(function, formula, shape, rounds) for shape in shapes]
        cells = []
        for field in Ratios._fields:
            cells.append(", ".join(f"{getattr(ratios, field):.2f}" for ratios in by_shape))
        print_row(f"`{function.__name__}`", *cells)
        time_ratios += [ratios.time for ratios in by_shape]
    print(f"\nThe times' geometric mean is {statistics.geometric_mean(time_ratios):.2f}.")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    names = [function.__name__ for function in CORE_FORMULAS | OTHER_FORMULAS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help="%(choices)s")
    parser.add_argument(
        "--shapes", type=rows_by_columns, nargs="+", default=SHAPES, help="of the logits, such as 1000x10"
    )
    parser.add_argument("--rounds", type=int, default=31, help="the calls that each function is timed on")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    sizes = ", ".join(f"{rows:,} × {states:,}" for rows, states in options.shapes)
    print(f"{describe_machine()}; mpjax ÷ the formula at {sizes}")
    for formulas in (CORE_FORMULAS, OTHER_FORMULAS):
        chosen = {function: formulas[function] for function in formulas if function.__name__ in options.only}
        if chosen:
            print_table(chosen, options.shapes, options.rounds)


if __name__ == "__main__":
    main()
