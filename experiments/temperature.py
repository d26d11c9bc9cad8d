"""Is α only a temperature? A rescaled run at α is set beside a run at α = 1, step by step, in float64.

Run `python experiments/temperature.py`. The figure and the table go to `experiments/temperature/`.
"""

import csv
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from bernoulli import STYLE

from mpjax import data
from mpjax.losses import intersection_loss

OUT = Path(__file__).with_suffix("")
ALPHA, SEEDS, STEPS, IMAGES, HIDDEN = 3.0, 3, 200, 256, 32
OPTIMISERS = ("SGD with momentum", "Adam")
CASES = {  # name: (label smoothing, whether the step sizes are rescaled, colour)
    "hard labels": (0.0, True, "#0072B2"),
    "soft labels": (0.1, True, "#D55E00"),
    "hard labels, step sizes not rescaled": (0.0, False, "#999999"),
}


def optimiser(name: str, alpha: float) -> optax.GradientTransformation:
    """At α the body's gradient is α times smaller than at 1, and the head's weights are."""
    if name == "Adam":
        body, head = optax.adam(0.003, eps=1e-8 / alpha), optax.adam(0.003 / alpha, eps=1e-8)
    else:
        body, head = optax.sgd(0.05 * alpha, 0.9), optax.sgd(0.05 / alpha, 0.9)
    return optax.partition({"body": body, "head": head}, {"body": "body", "head": "head"})


def forward(params: dict, inputs: jax.Array) -> jax.Array:
    (first, first_bias), (last, last_bias) = params["body"], params["head"]
    return jax.nn.relu(inputs @ first + first_bias) @ last + last_bias


@jax.jit(static_argnames=("name", "steps"))
def trajectory(
    params: dict, batch: tuple, alpha: float, rescaling: float, name: str, steps: int
) -> jax.Array:
    """α times the logits after each step, from a head that is α times smaller."""
    (inputs, labels), method = batch, optimiser(name, rescaling)
    params = params | {"head": jax.tree.map(lambda weights: weights / alpha, params["head"])}

    def step(carry: tuple, _: None) -> tuple:
        params, state = carry
        gradient = jax.grad(lambda p: intersection_loss(forward(p, inputs), labels, alpha).mean())(params)
        updates, state = method.update(gradient, state)
        params = optax.apply_updates(params, updates)
        return (params, state), alpha * forward(params, inputs)

    return jax.lax.scan(step, (params, method.init(params)), length=steps)[1]


def gaps(name: str, case: str, seed: int, steps: int = STEPS) -> np.ndarray:
    """At each step, the largest difference between α times the logits and the logits of the run at α = 1."""
    smoothing, rescaled, _ = CASES[case]
    images, labels = (part[:IMAGES] for part in data.load("digits").train)
    rng, shapes = np.random.default_rng(seed), {"body": (64, HIDDEN), "head": (HIDDEN, 10)}
    params = {part: (rng.normal(0, n**-0.5, (n, m)), np.zeros(m)) for part, (n, m) in shapes.items()}
    with jax.enable_x64():
        batch = images.reshape(IMAGES, -1) / 255, optax.smooth_labels(jnp.eye(10)[labels], smoothing)
        plain = trajectory(params, batch, 1.0, 1.0, name, steps)
        tempered = trajectory(params, batch, ALPHA, ALPHA if rescaled else 1.0, name, steps)
    return np.abs(np.asarray(tempered) - np.asarray(plain)).max(axis=(1, 2))


def main() -> None:
    OUT.mkdir(exist_ok=True)
    plt.switch_backend("agg")
    rows, steps = [], np.arange(1, STEPS + 1)
    with plt.rc_context(STYLE):
        figure, panels = plt.subplots(1, 2, figsize=(8, 3.4), sharey=True)
        for axes, name in zip(panels, OPTIMISERS, strict=True):
            for case, (*_, colour) in CASES.items():
                by_seed = np.array([gaps(name, case, seed) for seed in range(SEEDS)])
                axes.fill_between(
                    steps, by_seed.min(0), by_seed.max(0), color=colour, alpha=0.25, linewidth=0
                )
                axes.plot(steps, np.median(by_seed, 0), color=colour, label=case)
                rows += [(name, case, seed, f"{gap:.2g}") for seed, gap in enumerate(by_seed.max(1))]
            axes.set(title=name, xlabel="step", yscale="log")
        panels[0].set(ylabel=rf"largest $|{ALPHA:g}\,z_{{\alpha={ALPHA:g}}} - z_{{\alpha=1}}|$")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(OUT / "gaps.png")
    with (OUT / "gaps.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("optimiser", "case", "seed", "largest gap"), *rows])
    print(f"The figure and the table are in {OUT}")


if __name__ == "__main__":
    main()
