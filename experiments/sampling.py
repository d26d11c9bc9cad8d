"""How good are the Monte Carlo gradients? Error against sample count, and a fit with 2^100 states.

Run `python experiments/sampling.py`. The figure and the table go to `experiments/sampling/`.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pandas as pd
from _plots import BLACK, BLUE, GREEN, GREY, LIGHT_BLUE, ORANGE, PINK, RED, STYLE
from jax.tree_util import Partial
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mpjax
from mpjax import estimators

OUT = Path(__file__).with_suffix("")
ALPHA, SEEDS = 2.0, 5
STATES, COUNTS, REPEATS = 10, (1, 4, 16, 64, 256, 1024), 400
BITS, STEPS, STEP_SIZE = 100, 2000, 0.05
WINDOW = 20  # steps averaged into one point of a curve
MEASURES = ("predicted error", "unbiased error", "black box error", "unbiased bias", "black box bias")


class Fit(NamedTuple):
    label: str
    objective: str
    alpha: float
    draws: int | None  # in each step; None for the exact gradient
    colour: str


FITS = (
    Fit(r"exact gradient, $\alpha = 2$", "intersection", 2.0, None, BLACK),
    Fit(r"16 draws, $\alpha = 2$", "intersection", 2.0, 16, LIGHT_BLUE),
    Fit(r"128 draws, $\alpha = 2$", "intersection", 2.0, 128, BLUE),
    Fit(r"exact gradient, $\alpha = 3$", "intersection", 3.0, None, GREY),
    Fit(r"128 draws, $\alpha = 3$", "intersection", 3.0, 128, GREEN),
    Fit("128 draws, likelihood", "likelihood", 2.0, 128, RED),
)


class History(NamedTuple):
    """What is measured at each step of a fit."""

    error: jax.Array  # the mean over the bits, in probability
    effective_size: jax.Array


@jax.jit(static_argnames="count")
def gradient_errors(key: jax.Array, problem: jax.Array, count: int) -> dict[str, jax.Array]:
    """Return the estimators' root mean square errors and biases on `count` draws, named as in `MEASURES`."""
    logits, oracle_logits, prior_logits = problem

    def unbiased(key: jax.Array) -> jax.Array:
        return estimators.intersection_gradient(
            key, logits, oracle_logits, ALPHA, num_samples=count, prior_logits=prior_logits
        ).gradient

    def black_box(key: jax.Array) -> jax.Array:
        return estimators.black_box_intersection_gradient(
            key,
            logits,
            ALPHA,
            sample=jax.random.categorical,
            log_prob=jnp.take,
            oracle_log_prob=Partial(jnp.take, oracle_logits),
            prior_log_prob=Partial(jnp.take, prior_logits),
            num_samples=count,
        ).gradient

    # The unbiased estimator draws from these two distributions, so its variance has a closed form.
    posterior = mpjax.posterior(logits, oracle_logits, prior_logits=prior_logits)
    skeleton = mpjax.skeleton(logits, ALPHA, prior_logits=prior_logits)
    measured = {"predicted error": jnp.sqrt((2 - posterior @ posterior - skeleton @ skeleton) / count)}
    exact = mpjax.intersection_gradient(logits, oracle_logits, ALPHA, prior_logits=prior_logits)
    for name, estimator in (("unbiased", unbiased), ("black box", black_box)):
        errors = jax.vmap(estimator)(jax.random.split(key, REPEATS)) - exact
        measured[f"{name} error"] = jnp.sqrt(jnp.sum(errors**2, axis=-1).mean())
        measured[f"{name} bias"] = jnp.linalg.norm(errors.mean(axis=0))
    return measured


def error_curves(keys: jax.Array, problems: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return each of `MEASURES` as an array (seeds, counts)."""
    curves = {name: np.empty((SEEDS, len(COUNTS)), np.float32) for name in MEASURES}
    for seed in range(SEEDS):
        for column, count in enumerate(COUNTS):
            for name, value in gradient_errors(keys[seed], problems[seed], count).items():
                curves[name][seed, column] = value
    return curves


def sample_bits(key: jax.Array, log_odds: jax.Array) -> jax.Array:
    return jax.random.bernoulli(key, jax.nn.sigmoid(log_odds)).astype(float)


def fit_gradient(fit: Fit, key: jax.Array, log_odds: jax.Array, oracle: jax.Array) -> tuple:
    """Return the gradient in the bits' log-odds, and its effective sample size."""
    if fit.draws is None:  # the control knows that the bits are independent
        logits, oracle_logits = jnp.outer(log_odds, jnp.arange(2)), jnp.outer(oracle, jnp.arange(2))
        return mpjax.intersection_gradient(logits, oracle_logits, fit.alpha)[:, 1], jnp.nan
    model = {"sample": sample_bits, "log_prob": jnp.dot, "oracle_log_prob": Partial(jnp.dot, oracle)}
    if fit.objective == "likelihood":
        return estimators.black_box_likelihood_gradient(key, log_odds, num_samples=fit.draws, **model)
    return estimators.black_box_intersection_gradient(
        key, log_odds, fit.alpha, num_samples=fit.draws, **model
    )


def fit_bits(fit: Fit, key: jax.Array, oracle: jax.Array) -> History:
    """Fit independent bits, starting from the prior.

    The error is measured from the intersection's maximiser, whose log-odds are the oracle's over α − 1.
    """
    optimiser = optax.adam(optax.cosine_decay_schedule(STEP_SIZE, STEPS))

    def step(carry: tuple, key: jax.Array) -> tuple:
        log_odds, state = carry
        gradient, effective_size = fit_gradient(fit, key, log_odds, oracle)
        updates, state = optimiser.update(-gradient, state)
        error = jnp.abs(jax.nn.sigmoid(log_odds) - jax.nn.sigmoid(oracle / (fit.alpha - 1))).mean()
        return (log_odds + updates, state), History(error, effective_size)

    start = jnp.zeros(BITS)
    _, history = jax.lax.scan(step, (start, optimiser.init(start)), jax.random.split(key, STEPS))
    return history


def summarise(curves: dict[str, np.ndarray], histories: dict[Fit, History]) -> pd.DataFrame:
    """Return each measure's mean and standard deviation over the seeds."""
    rows = []

    def add(measure: str, draws: int | str, by_seed: np.ndarray) -> None:
        rows.append((measure, draws, f"{by_seed.mean():.3g}", f"{by_seed.std(ddof=1):.2g}"))

    for name, curve in curves.items():
        for column, count in enumerate(COUNTS):
            add(name, count, curve[:, column])
    for fit, history in histories.items():
        name = "likelihood" if fit.objective == "likelihood" else f"{fit.objective} at alpha {fit.alpha:g}"
        draws = "exact" if fit.draws is None else fit.draws
        add(f"{name}: first error", draws, history.error[:, 0])
        add(f"{name}: last error", draws, history.error[:, -1])
        if fit.draws is not None:
            add(f"{name}: last effective size", draws, history.effective_size[:, -WINDOW:].mean(axis=1))
    return pd.DataFrame(rows, columns=["measure", "draws", "mean", "sd"])


def draw_band(axes: Axes, x: np.ndarray, by_seed: np.ndarray, colour: str, **style: object) -> None:
    """Draw the mean over the seeds, within their range."""
    axes.fill_between(x, by_seed.min(axis=0), by_seed.max(axis=0), color=colour, alpha=0.18, linewidth=0)
    axes.plot(x, by_seed.mean(axis=0), color=colour, linewidth=1.4, **style)


def window_means(by_seed: np.ndarray) -> np.ndarray:
    return by_seed.reshape(SEEDS, -1, WINDOW).mean(axis=2)


@matplotlib.rc_context(STYLE)
def draw_errors(curves: dict[str, np.ndarray], histories: dict[Fit, History], path: Path) -> None:
    figure = Figure(figsize=(10, 4.2))
    left, middle, right = figure.subplots(1, 3)
    counts, steps = np.array(COUNTS), (np.arange(STEPS // WINDOW) + 0.5) * WINDOW
    for name, colour in (("unbiased", ORANGE), ("black box", PINK)):
        draw_band(left, counts, curves[f"{name} error"], colour, label=f"{name}: error")
        draw_band(left, counts, curves[f"{name} bias"], colour, label=f"{name}: bias", linestyle="dashed")
    predicted = curves["predicted error"].mean(axis=0)
    left.plot(counts, predicted, "k+", label="unbiased: closed form")
    left.plot(counts, predicted / np.sqrt(REPEATS), "k:", linewidth=1, label="noise in a measured bias")
    left.set(title=f"(a) One gradient, {STATES} states", xlabel="draws", ylabel="distance from Eq. 19")
    left.set(xscale="log", yscale="log")
    for fit, history in histories.items():
        if fit.draws is None:
            draw_band(
                middle, steps, window_means(history.error), fit.colour, label=fit.label, linestyle="dashed"
            )
        else:
            draw_band(middle, steps, window_means(history.error), fit.colour, label=fit.label)
            draw_band(right, steps, window_means(history.effective_size), fit.colour)
    middle.set(title=f"(b) A fit, $2^{{{BITS}}}$ states", xlabel="step", yscale="log")
    middle.set(ylabel="mean error in a bit's probability")
    right.set(title="(c) The same fits", xlabel="step", ylabel="effective sample size", yscale="log")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower left", ncols=2, fontsize=9)
    figure.legend(*middle.get_legend_handles_labels(), loc="outside lower right", ncols=2, fontsize=9)
    figure.savefig(path)


def main() -> None:
    keys = jax.random.split(jax.random.key(0), SEEDS)
    generators = [np.random.default_rng(seed) for seed in range(SEEDS)]
    problems = [rng.normal(size=(3, STATES)) for rng in generators]
    oracles = np.array([rng.normal(0, 1.5, BITS) for rng in generators])
    curves, histories = error_curves(keys, problems), {}
    for fit in FITS:
        fit_each_seed = jax.vmap(functools.partial(fit_bits, fit))
        histories[fit] = jax.device_get(fit_each_seed(keys, oracles))
    OUT.mkdir(exist_ok=True)
    summarise(curves, histories).to_csv(OUT / "results.csv", index=False)
    draw_errors(curves, histories, OUT / "sampling.png")
    print(f"The figure and the table are in {OUT}")


if __name__ == "__main__":
    main()
