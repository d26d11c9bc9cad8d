"""Which objectives avoid trivial optima? Optimisation on three states, under a uniform and a skewed prior.

Run `python experiments/simplex.py`. The figure and the table go to `experiments/simplex/`.
"""

import csv
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from bernoulli import STYLE
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import softmax

import mpjax
from mpjax import renyi, sets

OUT = Path(__file__).with_suffix("")
ALPHA = 2.0
PRIORS = {"uniform": np.full(3, 1 / 3), "skewed": np.array([0.7, 0.1, 0.2])}
ORACLE = np.array([0.6, 0.3, 0.1])  # the one that is drawn; the table's are random
SEEDS, PROBLEMS, PATHS = 5, 100, 12
STEPS, STEP_SIZE = 1500, 0.05
NEAR = 0.01  # in total variation
CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
MARKS = {
    "start": {"marker": "o", "color": "#0072B2", "markersize": 2},
    "end": {"marker": "o", "color": "#D55E00", "markersize": 5.5, "zorder": 4},
    "oracle": {"marker": "o", "color": "black", "markersize": 11, "fillstyle": "none", "zorder": 5},
    "prior": {"marker": "+", "color": "black", "markersize": 8, "zorder": 5},
}

Loss = Callable[..., jax.Array]  # of the model, the oracle, α and `prior_logits`


def negated(objective: Loss, **options: str) -> Loss:
    return lambda *args, prior_logits: -objective(*args, prior_logits=prior_logits, **options)


LOSSES: dict[str, Loss] = {
    "cross-entropy (control)": lambda z, r, _, prior_logits: optax.softmax_cross_entropy(z, jnp.exp(r)),
    "likelihood": lambda z, r, _, prior_logits: -mpjax.log_likelihood(z, r, prior_logits=prior_logits),
    "intersection": negated(mpjax.log_intersection),
    "Rényi intersection": negated(renyi.log_renyi_intersection),
    "independent sym. difference": mpjax.symmetric_difference,
    "independent Jaccard": negated(sets.jaccard),
    "nested sym. difference": functools.partial(mpjax.symmetric_difference, coupling="nested"),
    "nested Jaccard": negated(sets.jaccard, coupling="nested"),
}


def descend(loss: Loss, starts: np.ndarray, oracles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run Adam on every problem under each prior. Return the first PATHS paths, and all the ends."""
    optimiser = optax.adam(optax.cosine_decay_schedule(STEP_SIZE, STEPS), b2=0.99)
    priors = np.log([[prior] for prior in PRIORS.values()])
    gradient = jax.grad(lambda z: loss(z, np.log(oracles), ALPHA, prior_logits=priors).sum())

    def step(carry: tuple, _: None) -> tuple:
        z, state = carry
        updates, state = optimiser.update(gradient(z), state)
        return (z + updates, state), z[:, :PATHS]

    z = jnp.broadcast_to(np.log(starts), (len(PRIORS), *starts.shape))
    (z, _), paths = jax.lax.scan(step, (z, optimiser.init(z)), length=STEPS)
    return softmax(np.asarray(paths), axis=-1), softmax(np.asarray(z), axis=-1)


def summarise(ends: np.ndarray, oracles: np.ndarray) -> dict[str, str]:
    """Each measure's mean over a seed's problems; then its mean and standard deviation over the seeds."""
    distance = np.abs(ends - oracles).sum(axis=-1) / 2
    measures = {"at_oracle": distance < NEAR, "at_vertex": ends.max(axis=-1) > 1 - NEAR, "distance": distance}
    summary = {}
    for name, values in measures.items():
        by_seed = values.reshape(SEEDS, PROBLEMS).mean(axis=1)
        summary |= {name: f"{by_seed.mean():.3f}", f"{name}_sd": f"{by_seed.std(ddof=1):.3f}"}
    return summary


def draw(axes: Axes, paths: np.ndarray, prior: np.ndarray) -> None:
    axes.fill(*CORNERS.T, facecolor="#f6f6f6", edgecolor="#777777", linewidth=0.8)
    axes.plot(*np.moveaxis(paths @ CORNERS, -1, 0), color=MARKS["start"]["color"], linewidth=0.7, alpha=0.6)
    for mark, points in zip(MARKS.values(), (paths[0], paths[-1], ORACLE, prior), strict=True):
        axes.plot(*(points @ CORNERS).T, linestyle="none", clip_on=False, **mark)
    for state, place in enumerate(CORNERS + np.array([[-0.01, -0.08], [0.01, -0.08], [0.09, -0.02]]), 1):
        axes.text(*place, f"$v_{state}$", ha="center", va="center", color="#555555", fontsize=9)
    axes.set(aspect="equal", xlim=(-0.08, 1.08), ylim=(-0.12, 0.9))
    axes.axis("off")


def figure(paths: dict[str, np.ndarray]) -> None:
    page = plt.figure(figsize=(9, 9.4))
    for index, (part, (name, prior)) in enumerate(zip(page.subfigures(2), PRIORS.items(), strict=True)):
        values = ", ".join(f"{value:.2f}" for value in prior)
        part.suptitle(f"({'ab'[index]}) {name.capitalize()} prior, $p = ({values})$", fontweight="bold")
        for axes, objective in zip(part.subplots(2, 4).flat, paths, strict=True):
            draw(axes, paths[objective][:, index], prior)
            axes.set_title(objective)
    handles = [Line2D([], [], linestyle="none", label=label, **mark) for label, mark in MARKS.items()]
    page.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    page.savefig(OUT / "paths.png", dpi=130)


def main() -> None:
    # The random oracles keep 5% on every state, so that reaching one is never reaching a vertex.
    draws = [np.random.default_rng(seed).dirichlet(np.ones(3), (2, PROBLEMS)) for seed in range(SEEDS)]
    starts, oracles = np.concatenate(draws, axis=1)
    oracles = 0.05 + 0.85 * oracles
    problems = np.r_[starts[:PATHS], starts], np.r_[[ORACLE] * PATHS, oracles]
    paths, table = {}, []
    for objective, loss in LOSSES.items():
        paths[objective], ends = descend(loss, *problems)
        for prior, found in zip(PRIORS, ends[:, PATHS:], strict=True):
            table.append({"objective": objective, "prior": prior} | summarise(found, oracles))
    OUT.mkdir(exist_ok=True)
    plt.switch_backend("agg")
    with plt.rc_context(STYLE):
        figure(paths)
    with (OUT / "endings.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(table[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)
    print(f"The figure and the table are in {OUT}")


if __name__ == "__main__":
    main()
