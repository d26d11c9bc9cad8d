"""Which objectives avoid trivial optima? Optimisation on three states, under a uniform and a skewed prior.

Run `python experiments/simplex.py`. The figure and the table go to `experiments/simplex/`.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pandas as pd
from _plots import BLUE, RED, STYLE
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.special import softmax

import mpjax
from mpjax import renyi, sets

OUT = Path(__file__).with_suffix("")
ALPHA = 2.0
PRIORS = {"uniform": np.full(3, 1 / 3), "skewed": np.array([0.7, 0.1, 0.2])}
DRAWN_ORACLE, DRAWN_PATHS = np.array([0.6, 0.3, 0.1]), 12  # the table's oracles are random
SEEDS, PROBLEMS = 5, 100
STEPS, STEP_SIZE = 1500, 0.05
NEAR = 0.01  # in total variation
CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
CORNER_LABELS = CORNERS + np.array([[-0.01, -0.08], [0.01, -0.08], [0.09, -0.02]])
MARKERS = {
    "start": {"marker": "o", "color": BLUE, "markersize": 2},
    "end": {"marker": "o", "color": RED, "markersize": 5.5, "zorder": 4},
    "oracle": {"marker": "o", "color": "black", "markersize": 11, "fillstyle": "none", "zorder": 5},
    "prior": {"marker": "+", "color": "black", "markersize": 8, "zorder": 5},
}

Loss = Callable[..., jax.Array]  # of the logits, the oracle's logits, α and `prior_logits`


def cross_entropy(logits, oracle_logits, alpha, prior_logits):
    return optax.softmax_cross_entropy(logits, jnp.exp(oracle_logits))


def likelihood_loss(logits, oracle_logits, alpha, prior_logits):
    return -mpjax.log_likelihood(logits, oracle_logits, prior_logits=prior_logits)


def negated(objective: Loss, **options: str) -> Loss:
    return lambda *arguments, prior_logits: -objective(*arguments, prior_logits=prior_logits, **options)


LOSSES: dict[str, Loss] = {
    "cross-entropy (control)": cross_entropy,
    "likelihood": likelihood_loss,
    "intersection": negated(mpjax.log_intersection),
    "Rényi intersection": negated(renyi.log_renyi_intersection),
    "independent sym. difference": mpjax.symmetric_difference,
    "independent Jaccard": negated(sets.jaccard),
    "nested sym. difference": functools.partial(mpjax.symmetric_difference, coupling="nested"),
    "nested Jaccard": negated(sets.jaccard, coupling="nested"),
}


def random_problems() -> tuple[np.ndarray, np.ndarray]:
    """Return random starting points and oracles, `PROBLEMS` of each for each seed."""
    draws = [np.random.default_rng(seed).dirichlet(np.ones(3), (2, PROBLEMS)) for seed in range(SEEDS)]
    starts, oracles = np.concatenate(draws, axis=1)
    # The oracles keep 5% on every state, so that reaching one is never reaching a vertex.
    return starts, 0.05 + 0.85 * oracles


def descend(loss: Loss, starts: np.ndarray, oracles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run Adam on every problem under each prior.

    Returns:
        The first problems' paths, (steps, priors, `DRAWN_PATHS`, 3), and every end, (priors, problems, 3).
    """
    optimiser = optax.adam(optax.cosine_decay_schedule(STEP_SIZE, STEPS), b2=0.99)
    prior_logits = np.log([[prior] for prior in PRIORS.values()])

    def total_loss(logits: jax.Array) -> jax.Array:
        return loss(logits, np.log(oracles), ALPHA, prior_logits=prior_logits).sum()

    def step(carry: tuple, _: None) -> tuple:
        logits, state = carry
        updates, state = optimiser.update(jax.grad(total_loss)(logits), state)
        return (logits + updates, state), logits[:, :DRAWN_PATHS]

    logits = jnp.broadcast_to(np.log(starts), (len(PRIORS), *starts.shape))
    (logits, _), paths = jax.lax.scan(step, (logits, optimiser.init(logits)), length=STEPS)
    return softmax(np.asarray(paths), axis=-1), softmax(np.asarray(logits), axis=-1)


def summarise(ends: np.ndarray, oracles: np.ndarray) -> dict[str, float]:
    """Return the mean and standard deviation over the seeds of each measure of where the runs ended."""
    distance = np.abs(ends - oracles).sum(axis=-1) / 2
    measures = {"at_oracle": distance < NEAR, "at_vertex": ends.max(axis=-1) > 1 - NEAR, "distance": distance}
    summary = {}
    for name, values in measures.items():
        by_seed = values.reshape(SEEDS, PROBLEMS).mean(axis=1)
        summary[name], summary[f"{name}_sd"] = by_seed.mean(), by_seed.std(ddof=1)
    return summary


def draw_simplex(axes: Axes, paths: np.ndarray, prior: np.ndarray) -> None:
    axes.fill(*CORNERS.T, facecolor="#f6f6f6", edgecolor="#777777", linewidth=0.8)
    x, y = np.moveaxis(paths @ CORNERS, -1, 0)
    axes.plot(x, y, color=BLUE, linewidth=0.7, alpha=0.6)
    marked = {"start": paths[0], "end": paths[-1], "oracle": DRAWN_ORACLE, "prior": prior}
    for name, points in marked.items():
        x, y = (points @ CORNERS).T
        axes.plot(x, y, linestyle="none", clip_on=False, **MARKERS[name])
    for state, (x, y) in enumerate(CORNER_LABELS, 1):
        axes.text(x, y, f"$v_{state}$", ha="center", va="center", color="#555555", fontsize=9)
    axes.set(aspect="equal", xlim=(-0.08, 1.08), ylim=(-0.12, 0.9))
    axes.axis("off")


@matplotlib.rc_context(STYLE)
def draw_paths(paths: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(9, 9.4))
    halves = figure.subfigures(2)
    for index, (name, prior) in enumerate(PRIORS.items()):
        letter, values = "ab"[index], ", ".join(f"{value:.2f}" for value in prior)
        halves[index].suptitle(f"({letter}) {name.capitalize()} prior, $p = ({values})$", fontweight="bold")
        for axes, objective in zip(halves[index].subplots(2, 4).flat, paths, strict=True):
            draw_simplex(axes, paths[objective][:, index], prior)
            axes.set_title(objective)
    handles = [Line2D([], [], linestyle="none", label=name, **marker) for name, marker in MARKERS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    figure.savefig(path, dpi=130)


def main() -> None:
    starts, oracles = random_problems()
    # The problems that are drawn come first, and run in the same program as the table's.
    all_starts = np.concatenate([starts[:DRAWN_PATHS], starts])
    all_oracles = np.concatenate([[DRAWN_ORACLE] * DRAWN_PATHS, oracles])
    paths, rows = {}, []
    for objective, loss in LOSSES.items():
        paths[objective], ends_by_prior = descend(loss, all_starts, all_oracles)
        for prior, ends in zip(PRIORS, ends_by_prior, strict=True):
            rows.append({"objective": objective, "prior": prior} | summarise(ends[DRAWN_PATHS:], oracles))
    OUT.mkdir(exist_ok=True)
    pd.DataFrame(rows).to_csv(OUT / "endings.csv", index=False, float_format="%.3f")
    draw_paths(paths, OUT / "paths.png")
    print(f"The figure and the table are in {OUT}")


if __name__ == "__main__":
    main()
