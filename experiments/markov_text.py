"""Does the intersection objective help a Markov chain that is fitted to little text?

A chain over 27 characters is fitted to Python's reference documentation, as `pydoc` ships it. Each method
chooses among the same number of candidates on validation text, and is then scored on held-out text.

Run `python experiments/markov_text.py`. The figure and the scores go to `experiments/markov_text/`.
"""

import platform
import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
from _plots import BLACK, BLUE, GREEN, ORANGE, STYLE
from matplotlib.figure import Figure
from scipy.special import log_softmax

from mpjax.variables import markov

OUT = Path(__file__).with_suffix("")
ALPHABET = " abcdefghijklmnopqrstuvwxyz"
K = len(ALPHABET)
SIZES = (100, 300, 1_000, 3_000, 10_000)  # characters of training text, and as many again to validate
TEST_SIZE, SPLITS = 50_000, 8
WINDOW = 8  # the length of the paths that the objectives are taken over
STEP_SIZE, MOMENTUM = 4.0, 0.9

# Forty candidates for each method.
PSEUDO_COUNTS = np.geomspace(0.003, 3, 40)
STOPS = np.round(np.geomspace(1, 961, 40) + np.arange(40)).astype(int)  # 1 to 1,000, with no repeats
FEW_STOPS = np.round(np.geomspace(3, 1_000, 10)).astype(int)
ALPHAS = (1.1, 1.3, 2.0, 4.0)  # also the temperatures of the control
BASELINE = "additive smoothing"
METHOD_STYLES = {
    BASELINE: {"color": BLACK, "marker": "s"},
    "likelihood": {"color": ORANGE, "marker": "o"},
    "likelihood + temperature": {"color": GREEN, "marker": "^"},
    "intersection": {"color": BLUE, "marker": "D"},
}


class Candidate(NamedTuple):
    logits: np.ndarray  # of the transitions, (K, K)
    setting: str


def paragraphs() -> list[str]:
    """Return each paragraph once: the topics overlap, and a repeat would leak into the held-out text."""
    distinct = set()
    for text in topics.values():
        for paragraph in text.lower().split("\n\n"):
            distinct.add(" ".join(re.findall("[a-z]+", paragraph)))
    return sorted(distinct - {""})


def encode(text: str) -> np.ndarray:
    return np.array([ALPHABET.index(character) for character in text])


def split_text(seed: int) -> list[np.ndarray]:
    """Return training, validation and test text, with no paragraph in two of them."""
    pieces = np.random.default_rng(seed).permutation(np.array(paragraphs(), object))
    return [encode(" ".join(pieces[part::3])[:TEST_SIZE]) for part in range(3)]


def count_pairs(text: np.ndarray) -> np.ndarray:
    return np.bincount(K * text[:-1] + text[1:], minlength=K * K).reshape(K, K)


def bits_per_character(logits: np.ndarray, pairs: np.ndarray) -> float:
    return -np.sum(pairs * log_softmax(np.float64(logits), axis=-1)) / pairs.sum() / np.log(2)


def objective(params: tuple[jax.Array, jax.Array], frequencies: jax.Array, alpha: float) -> jax.Array:
    """Return the mean log-intersection with a window of text, per character. At α = 1 it is the likelihood.

    With one path as the oracle the likelihood is log q of that path, whose mean needs only the pairs.
    """
    initial_logits, transition_logits = params
    log_initial, log_transitions = jax.nn.log_softmax(initial_logits), jax.nn.log_softmax(transition_logits)
    likelihood = frequencies.sum(1) @ log_initial + (WINDOW - 1) * jnp.sum(frequencies * log_transitions)
    chain = markov.Chain(initial_logits, jnp.broadcast_to(transition_logits, (WINDOW - 1, K, K)))
    return (likelihood + markov.log_soft_probability(chain, alpha)) / WINDOW


@jax.jit
def ascend(frequencies: jax.Array, alpha: float) -> jax.Array:
    """Return the transition logits after each step of ascent with momentum, from the uniform chain."""

    def step(state: tuple, _: None) -> tuple[tuple, jax.Array]:
        params, velocity = state
        gradient = jax.grad(objective)(params, frequencies, alpha)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradient)
        params = jax.tree.map(lambda p, v: p + STEP_SIZE * v, params, velocity)
        _, transition_logits = params
        return (params, velocity), transition_logits

    zeros = jnp.zeros(K), jnp.zeros((K, K))
    _, history = jax.lax.scan(step, (zeros, zeros), length=STOPS[-1])
    return history


def candidates_by_method(pairs: np.ndarray) -> dict[str, list[Candidate]]:
    histories = {alpha: np.asarray(ascend(pairs / pairs.sum(), alpha)) for alpha in (1.0, *ALPHAS)}
    likelihood = histories[1.0]
    tempered, intersection = [], []
    for alpha in ALPHAS:
        for stop in FEW_STOPS:
            tempered.append(Candidate(likelihood[stop - 1] / alpha, f"T={alpha} steps={stop}"))
            intersection.append(Candidate(histories[alpha][stop - 1], f"alpha={alpha} steps={stop}"))
    return {
        BASELINE: [Candidate(np.log(pairs + count), f"count={count:.3g}") for count in PSEUDO_COUNTS],
        "likelihood": [Candidate(likelihood[stop - 1], f"steps={stop}") for stop in STOPS],
        "likelihood + temperature": tempered,
        "intersection": intersection,
    }


def score_methods(seed: int) -> list[dict]:
    """Return a row for each size and method: the candidate that validation text chose, and its test score."""
    training, validation, test = split_text(seed)
    test_pairs, rows = count_pairs(test), []
    for size in SIZES:
        validation_pairs = count_pairs(validation[:size])
        for method, candidates in candidates_by_method(count_pairs(training[:size])).items():
            validation_bits = [bits_per_character(each.logits, validation_pairs) for each in candidates]
            best = candidates[np.argmin(validation_bits)]
            bits = round(bits_per_character(best.logits, test_pairs), 4)
            rows.append({"split": seed, "size": size, "method": method, "chosen": best.setting, "bits": bits})
    return rows


@matplotlib.rc_context(STYLE)
def draw_scores(table: pd.DataFrame, path: Path) -> None:
    bits_by_method = table.pivot(index="split", columns=["method", "size"], values="bits")
    figure = Figure(figsize=(9, 3.8))
    left, right = figure.subplots(1, 2, sharex=True)
    for position, (method, method_style) in enumerate(METHOD_STYLES.items()):
        sizes = np.array(SIZES) * 1.07 ** (position - 1.5)  # apart, so that every bar shows
        style = method_style | {"markersize": 4, "linewidth": 1.2, "capsize": 2}
        bits = bits_by_method[method]
        left.errorbar(sizes, bits.mean(), bits.std(), label=method, **style)
        if method == BASELINE:
            right.axhline(0, color=style["color"], linewidth=1.2)
        else:
            excess = bits - bits_by_method[BASELINE]
            right.errorbar(sizes, excess.mean(), excess.std(), **style)
    left.set(title="(a) Held-out text (lower is better)", ylabel="bits per character")
    right.set(title=f"(b) Difference from {BASELINE}, split by split", ylabel="bits per character")
    for axes in (left, right):
        axes.set(xscale="log", xlabel="characters of training text")
        axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
        axes.minorticks_off()
    left.legend(title=f"mean ± s.d. of {SPLITS} splits", alignment="left")
    figure.savefig(path)


def main() -> None:
    rows = []
    for seed in range(SPLITS):
        rows += score_methods(seed)
    table = pd.DataFrame(rows)
    OUT.mkdir(exist_ok=True)
    table.to_csv(OUT / "scores.csv", index=False)
    draw_scores(table, OUT / "held_out.png")
    print(f"Bits per character on the text of Python {platform.python_version()}:")
    print(table.groupby(["method", "size"])["bits"].agg(["mean", "std"]).round(3).to_string())


if __name__ == "__main__":
    main()
