"""Each function's value and gradient, beside its formula typed straight in `jax.nn`.

The prior is not uniform, α is traced, and the gradient is in the logits. The formulas handle neither zeros
nor α = ∞. Runs on the device that JAX finds: `python benchmarks/functions.py [--only NAME ...]`.
"""

import functools
import inspect
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from _timing import describe_machine, median_seconds, seconds
from jax.nn import log_softmax, logsumexp, softmax

import mpjax
from mpjax import losses, renyi, sets

SHAPES = ((20_000, 10), (1_000, 1_000), (32, 50_257))


def log_soft(z, alpha, p):
    return -logsumexp(alpha * (log_softmax(z) - log_softmax(p)), -1) / alpha


def log_max(z, p):
    return jnp.min(log_softmax(p) - log_softmax(z), -1)


def likelihood(z, r, p):
    return logsumexp(log_softmax(z) + log_softmax(r) - log_softmax(p), -1) + log_max(r, p)


def log_renyi(z, alpha, p):
    return -logsumexp(alpha * log_softmax(z) + (1 - alpha) * log_softmax(p), -1) / alpha


def events(z, r, alpha, p):
    """c + c*, and the independent overlap I."""
    c, c_star = jnp.exp(log_soft(z, alpha, p)), jnp.exp(log_soft(r, alpha, p))
    return c + c_star, c * c_star * jnp.sum(softmax(z) * softmax(r) / softmax(p), -1)


# Names choose the arguments: logits z, oracle logits r, label probabilities y, and prior logits p.
CORE = {
    mpjax.log_soft_probability: log_soft,
    mpjax.log_max_probability: log_max,
    mpjax.skeleton: lambda z, alpha, p: softmax(alpha * (z - p)),
    mpjax.log_likelihood: likelihood,
    mpjax.log_intersection: lambda z, r, alpha, p: likelihood(z, r, p) + log_soft(z, alpha, p),
    mpjax.log_renyi_probability: log_renyi,
    losses.intersection_loss: lambda z, y, alpha, p: (
        logsumexp(alpha * (z - p), -1) / alpha - logsumexp(z - p + jnp.log(y), -1)
    ),
    losses.hidden_penalty: lambda z, alpha: (
        logsumexp(alpha * z, -1) / alpha - logsumexp(z, -1) + (1 - 1 / alpha) * np.log(z.shape[-1])
    ),
}
OTHERS = {
    mpjax.posterior: lambda z, r, p: softmax(z + r - p),
    mpjax.log_subset_likelihood: lambda z, r, alpha: log_soft(r, alpha, z),
    mpjax.log_subset_intersection: lambda z, r, alpha, p: log_soft(r, alpha, z) + log_soft(z, alpha, p),
    renyi.log_renyi_intersection: lambda z, r, alpha, p: likelihood(z, r, p) + log_renyi(z, alpha, p),
    sets.symmetric_difference: lambda z, r, alpha, p: (e := events(z, r, alpha, p))[0] - 2 * e[1],
    sets.union: lambda z, r, alpha, p: (e := events(z, r, alpha, p))[0] - e[1],
    sets.jaccard: lambda z, r, alpha, p: (e := events(z, r, alpha, p))[1] / (e[0] - e[1]),
}


def ratios(function, formula, shape, rounds):
    """Of time, temporary memory and compile time."""
    z, r, weights = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    inputs = {"z": 3 * z, "r": r, "y": softmax(r), "alpha": np.float32(2), "p": weights[0]}
    names = list(inspect.signature(formula).parameters)
    arguments = jax.device_put([weights, *(inputs[name] for name in names)])

    def ours(*values):
        return function(*values[:-1], prior_logits=values[-1]) if "p" in names else function(*values)

    def compile_one(f):
        def total(weights, *values):  # weighted, or a skeleton's gradient would be 0
            result = f(*values)
            return (result * weights if result.ndim == 2 else result).sum()

        jax.clear_caches()
        programs[f] = jax.jit(jax.value_and_grad(total, 1)).lower(*arguments).compile()

    programs = {}
    compiling = [min(seconds(functools.partial(compile_one, f)) for _ in range(2)) for f in (ours, formula)]
    calls = {f: functools.partial(program, *arguments) for f, program in programs.items()}
    got, expected = (call()[1] for call in calls.values())
    np.testing.assert_allclose(got, expected, atol=1e-3 * np.abs(expected).max())
    times = median_seconds(calls, rounds)
    memory = [max(1, program.memory_analysis().temp_size_in_bytes) for program in programs.values()]
    return times[ours] / times[formula], memory[0] / memory[1], compiling[0] / compiling[1]


def main(only: tuple[str, ...] = (), shapes: tuple[tuple[int, int], ...] = SHAPES, rounds: int = 31) -> None:
    print(f"{describe_machine()}; mpjax ÷ the formula at {', '.join(f'{n:,} × {k:,}' for n, k in shapes)}")
    for table in (CORE, OTHERS):
        print("\n| Function | Time | Temporary memory | Compile time |\n|---|---|---|---|")
        times = []
        for function, formula in table.items():
            if not only or function.__name__ in only:
                columns = list(
                    zip(*(ratios(function, formula, shape, rounds) for shape in shapes), strict=True)
                )
                cells = (", ".join(f"{ratio:.2f}" for ratio in column) for column in columns)
                print(f"| `{function.__name__}` | {' | '.join(cells)} |", flush=True)
                times += columns[0]
        if times:
            print(f"\nThe times' geometric mean is {statistics.geometric_mean(times):.2f}.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
