"""Is α only a temperature? A rescaled run at α is set beside a run at α = 1, step by step, in float64.

Run `python experiments/temperature.py`. The figure and the table go to `experiments/temperature/`.
"""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pandas as pd
from _plots import BLUE, GREY, RED, STYLE
from matplotlib.figure import Figure

from mpjax import data
from mpjax.losses import intersection_loss

OUT = Path(__file__).with_suffix("")
ALPHA, SEEDS, STEPS, IMAGES = 3.0, 3, 200, 256
PIXELS, HIDDEN_UNITS, CLASSES = 64, 32, 10
OPTIMISERS = ("SGD with momentum", "Adam")


class Case(NamedTuple):
    name: str
    label_smoothing: float
    step_size_scale: float  # α if the step sizes are rescaled, and otherwise 1
    colour: str


CASES = (
    Case("hard labels", 0.0, ALPHA, BLUE),
    Case("soft labels", 0.1, ALPHA, RED),
    Case("hard labels, step sizes not rescaled", 0.0, 1.0, GREY),
)


def rescaled_optimiser(name: str, scale: float) -> optax.GradientTransformation:
    """Return an optimiser for a body whose gradient, and a head whose weights, are `scale` times smaller."""
    if name == "Adam":
        body, head = optax.adam(0.003, eps=1e-8 / scale), optax.adam(0.003 / scale, eps=1e-8)
    else:
        body, head = optax.sgd(0.05 * scale, 0.9), optax.sgd(0.05 / scale, 0.9)
    return optax.partition({"body": body, "head": head}, {"body": "body", "head": "head"})


def initial_params(seed: int) -> dict:
    rng = np.random.default_rng(seed)

    def layer(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs)

    return {"body": layer(PIXELS, HIDDEN_UNITS), "head": layer(HIDDEN_UNITS, CLASSES)}


def forward(params: dict, inputs: jax.Array) -> jax.Array:
    body_kernel, body_bias = params["body"]
    head_kernel, head_bias = params["head"]
    return jax.nn.relu(inputs @ body_kernel + body_bias) @ head_kernel + head_bias


@jax.jit(static_argnames="optimiser_name")
def scaled_logits(
    params: dict, inputs: jax.Array, labels: jax.Array, alpha: float, scale: float, optimiser_name: str
) -> jax.Array:
    """Train from a head that is α times smaller, and return α times the logits after each step."""
    optimiser = rescaled_optimiser(optimiser_name, scale)
    params = params | {"head": jax.tree.map(lambda weights: weights / alpha, params["head"])}

    def loss(params: dict) -> jax.Array:
        return intersection_loss(forward(params, inputs), labels, alpha).mean()

    def step(carry: tuple, _: None) -> tuple:
        params, state = carry
        updates, state = optimiser.update(jax.grad(loss)(params), state)
        params = optax.apply_updates(params, updates)
        return (params, state), alpha * forward(params, inputs)

    _, logits = jax.lax.scan(step, (params, optimiser.init(params)), length=STEPS)
    return logits


def largest_gaps(optimiser_name: str, case: Case, seed: int) -> np.ndarray:
    """Return each step's largest difference between α times the logits and the logits of the run at α = 1."""
    digits, params = data.load("digits").train, initial_params(seed)
    inputs = digits.images[:IMAGES].reshape(IMAGES, PIXELS) / 255
    with jax.enable_x64():
        labels = optax.smooth_labels(jnp.eye(CLASSES)[digits.labels[:IMAGES]], case.label_smoothing)
        at_one = scaled_logits(params, inputs, labels, 1.0, 1.0, optimiser_name)
        at_alpha = scaled_logits(params, inputs, labels, ALPHA, case.step_size_scale, optimiser_name)
    return np.abs(np.asarray(at_alpha) - np.asarray(at_one)).max(axis=(1, 2))


@matplotlib.rc_context(STYLE)
def draw_gaps(gaps: dict[tuple[str, Case], np.ndarray], path: Path) -> None:
    figure, steps = Figure(figsize=(8, 3.4)), np.arange(1, STEPS + 1)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, optimiser_name in zip(panels, OPTIMISERS, strict=True):
        for case in CASES:
            by_seed = gaps[optimiser_name, case]
            axes.fill_between(
                steps, by_seed.min(0), by_seed.max(0), color=case.colour, alpha=0.25, linewidth=0
            )
            axes.plot(steps, np.median(by_seed, 0), color=case.colour, label=case.name)
        axes.set(title=optimiser_name, xlabel="step", yscale="log")
    panels[0].set(ylabel=rf"largest $|{ALPHA:g}\,z_{{\alpha={ALPHA:g}}} - z_{{\alpha=1}}|$")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path)


def main() -> None:
    gaps, rows = {}, []
    for optimiser_name in OPTIMISERS:
        for case in CASES:
            by_seed = np.array([largest_gaps(optimiser_name, case, seed) for seed in range(SEEDS)])
            gaps[optimiser_name, case] = by_seed
            rows += [(optimiser_name, case.name, seed, by_seed[seed].max()) for seed in range(SEEDS)]
    OUT.mkdir(exist_ok=True)
    table = pd.DataFrame(rows, columns=["optimiser", "case", "seed", "largest gap"])
    table.to_csv(OUT / "gaps.csv", index=False, float_format="%.2g")
    draw_gaps(gaps, OUT / "gaps.png")
    print(f"The figure and the table are in {OUT}")


if __name__ == "__main__":
    main()
