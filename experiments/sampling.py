"""How good are the Monte Carlo gradients? Error against sample count, and a fit with 2^100 states.

Run `python experiments/sampling.py`. The figure and the tables go to `experiments/sampling/`.
"""

import csv
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from bernoulli import STYLE
from jax.tree_util import Partial
from matplotlib.axes import Axes

import mpjax
from mpjax import estimators

OUT = Path(__file__).with_suffix("")
ALPHA, SEEDS = 2.0, 5
STATES, COUNTS, REPEATS = 10, (1, 4, 16, 64, 256, 1024), 400
BITS, STEPS, STEP_SIZE = 100, 2000, 0.05
FITS = {  # name: (objective, α, draws a step, colour); no draws means the exact gradient
    r"exact gradient, $\alpha = 2$": ("intersection", 2.0, 0, "#222222"),
    r"16 draws, $\alpha = 2$": ("intersection", 2.0, 16, "#56B4E9"),
    r"128 draws, $\alpha = 2$": ("intersection", 2.0, 128, "#0072B2"),
    r"exact gradient, $\alpha = 3$": ("intersection", 3.0, 0, "#999999"),
    r"128 draws, $\alpha = 3$": ("intersection", 3.0, 128, "#009E73"),
    "128 draws, likelihood": ("likelihood", 2.0, 128, "#D55E00"),
}
WINDOW = 20  # steps averaged into one point of a curve


@jax.jit(static_argnames="count")
def errors(key: jax.Array, problem: jax.Array, count: int) -> jax.Array:
    """Each estimator's root mean square error, and the unbiased one's in closed form."""
    z, r, p = problem

    def estimate(key: jax.Array) -> jax.Array:
        unbiased = estimators.intersection_gradient(key, z, r, ALPHA, num_samples=count, prior_logits=p)
        black_box = estimators.black_box_intersection_gradient(
            key,
            z,
            ALPHA,
            sample=jax.random.categorical,
            log_prob=jnp.take,
            oracle_log_prob=Partial(jnp.take, r),
            prior_log_prob=Partial(jnp.take, p),
            num_samples=count,
        )
        return jnp.stack([unbiased.gradient, black_box.gradient])

    misses = jax.vmap(estimate)(jax.random.split(key, REPEATS))
    misses -= mpjax.intersection_gradient(z, r, ALPHA, prior_logits=p)
    targets = jnp.r_[mpjax.posterior(z, r, prior_logits=p), mpjax.skeleton(z, ALPHA, prior_logits=p)]
    squares = jnp.r_[(2 - targets @ targets) / count, jnp.sum(misses**2, -1).mean(0)]
    return jnp.sqrt(jnp.r_[squares, jnp.sum(misses.mean(0) ** 2, -1)])


def sample_bits(key: jax.Array, log_odds: jax.Array) -> jax.Array:
    return jax.random.bernoulli(key, jax.nn.sigmoid(log_odds)).astype(float)


def fit(key: jax.Array, oracle: jax.Array, objective: str, alpha: float, draws: int) -> jax.Array:
    """Fit independent bits from the prior. Each step gives the error and the effective sample size.

    The error is against the intersection's maximiser, whose log-odds are the oracle's over α − 1.
    """
    optimiser = optax.adam(optax.cosine_decay_schedule(STEP_SIZE, STEPS))
    box = {"sample": sample_bits, "log_prob": jnp.dot, "oracle_log_prob": Partial(jnp.dot, oracle)}

    def estimate(key: jax.Array, log_odds: jax.Array) -> tuple:
        if not draws:  # the control knows that the bits are independent
            z, r = (jnp.outer(values, jnp.arange(2)) for values in (log_odds, oracle))
            return mpjax.intersection_gradient(z, r, alpha)[:, 1], jnp.nan
        if objective == "likelihood":
            return estimators.black_box_likelihood_gradient(key, log_odds, num_samples=draws, **box)
        return estimators.black_box_intersection_gradient(key, log_odds, alpha, num_samples=draws, **box)

    def step(carry: tuple, key: jax.Array) -> tuple:
        log_odds, state = carry
        gradient, size = estimate(key, log_odds)
        updates, state = optimiser.update(-gradient, state)
        error = jnp.abs(jax.nn.sigmoid(log_odds) - jax.nn.sigmoid(oracle / (alpha - 1))).mean()
        return (log_odds + updates, state), jnp.array([error, size])

    start = jnp.zeros(BITS)
    return jax.lax.scan(step, (start, optimiser.init(start)), jax.random.split(key, STEPS))[1]


def band(axes: Axes, x: np.ndarray, by_seed: np.ndarray, colour: str, **style: object) -> None:
    """The mean over the seeds, within their range."""
    axes.fill_between(x, by_seed.min(axis=0), by_seed.max(axis=0), color=colour, alpha=0.18, linewidth=0)
    axes.plot(x, by_seed.mean(axis=0), color=colour, linewidth=1.4, **style)


def figure(curves: dict[str, np.ndarray], fits: dict[str, np.ndarray]) -> None:
    page, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 4.2))
    counts, steps = np.array(COUNTS), (np.arange(STEPS // WINDOW) + 0.5) * WINDOW
    for name, colour in ("unbiased", "#E69F00"), ("black box", "#CC79A7"):
        band(left, counts, curves[f"{name} error"], colour, label=f"{name}: error")
        band(left, counts, curves[f"{name} bias"], colour, label=f"{name}: bias", linestyle="dashed")
    predicted = curves["predicted error"].mean(axis=0)
    left.plot(counts, predicted, "k+", label="unbiased: closed form")
    left.plot(counts, predicted / np.sqrt(REPEATS), "k:", linewidth=1, label="noise in a measured bias")
    left.set(title=f"(a) One gradient, {STATES} states", xlabel="draws", ylabel="distance from Eq. 19")
    left.set(xscale="log", yscale="log")
    for name, (*_, draws, colour) in FITS.items():
        error, size = fits[name].reshape(SEEDS, -1, WINDOW, 2).mean(axis=2).transpose(2, 0, 1)
        band(middle, steps, error, colour, label=name, linestyle="solid" if draws else "dashed")
        if draws:
            band(right, steps, size, colour)
    middle.set(title=f"(b) A fit, $2^{{{BITS}}}$ states", xlabel="step", yscale="log")
    middle.set(ylabel="mean error in a bit's probability")
    right.set(title="(c) The same fits", xlabel="step", ylabel="effective sample size", yscale="log")
    page.legend(*left.get_legend_handles_labels(), loc="outside lower left", ncols=2, fontsize=9)
    page.legend(*middle.get_legend_handles_labels(), loc="outside lower right", ncols=2, fontsize=9)
    page.savefig(OUT / "sampling.png")


def main() -> None:
    keys = jax.random.split(jax.random.key(0), SEEDS)
    generators = [np.random.default_rng(seed) for seed in range(SEEDS)]
    problems = [rng.normal(size=(3, STATES)) for rng in generators]
    oracles = np.array([rng.normal(0, 1.5, BITS) for rng in generators])
    measured = np.array(
        [[errors(*run, count) for count in COUNTS] for run in zip(keys, problems, strict=True)]
    )
    names = ("predicted error", "unbiased error", "black box error", "unbiased bias", "black box bias")
    curves = dict(zip(names, np.moveaxis(measured, -1, 0), strict=True))
    over_seeds = jax.vmap(fit, (0, 0, None, None, None))
    fits = {name: np.asarray(over_seeds(keys, oracles, *settings[:3])) for name, settings in FITS.items()}

    rows = [(name, n, curve[:, i]) for name, curve in curves.items() for i, n in enumerate(COUNTS)]
    for name, (objective, alpha, draws, _) in FITS.items():
        label = objective if objective == "likelihood" else f"{objective} at alpha {alpha:g}"
        rows.append((f"{label}: first error", draws or "exact", fits[name][:, 0, 0]))
        rows.append((f"{label}: last error", draws or "exact", fits[name][:, -1, 0]))
        if draws:
            rows.append((f"{label}: last effective size", draws, fits[name][:, -WINDOW:, 1].mean(axis=1)))
    OUT.mkdir(exist_ok=True)
    with (OUT / "results.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["measure", "draws", "mean", "sd"])
        writer.writerows((name, n, f"{x.mean():.3g}", f"{x.std(ddof=1):.2g}") for name, n, x in rows)
    plt.switch_backend("agg")
    with plt.rc_context(STYLE):
        figure(curves, fits)
    print(f"The figure and the table are in {OUT}")


if __name__ == "__main__":
    main()
