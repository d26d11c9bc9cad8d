"""Does the intersection objective help a Markov chain that is fitted to little text?

A chain over 27 characters is fitted to Python's reference documentation, as `pydoc` ships it. Each method
chooses among the same number of candidates on validation text, and is then scored on held-out text.

Run `python experiments/markov_text.py`. The figure and the scores go to `experiments/markov_text/`.
"""

import csv
import platform
import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from bernoulli import STYLE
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
LOOKS = {
    BASELINE: ("#222222", "s"),
    "likelihood": ("#E69F00", "o"),
    "likelihood + temperature": ("#009E73", "^"),
    "intersection": ("#0072B2", "D"),
}


class Candidate(NamedTuple):
    logits: np.ndarray  # of the transitions, (K, K)
    setting: str


def paragraphs() -> list[str]:
    """Each paragraph once: the topics overlap, and a repeat would leak into the held-out text."""
    pieces = (piece for text in topics.values() for piece in text.lower().split("\n\n"))
    return sorted({" ".join(re.findall("[a-z]+", piece)) for piece in pieces} - {""})


def encode(text: str) -> np.ndarray:
    return np.array([ALPHABET.index(character) for character in text])


def split(seed: int) -> list[np.ndarray]:
    """Training, validation and test text, with no paragraph in two of them."""
    pieces = np.random.default_rng(seed).permutation(np.array(paragraphs(), object))
    return [encode(" ".join(pieces[part::3])[:TEST_SIZE]) for part in range(3)]


def count_pairs(text: np.ndarray) -> np.ndarray:
    return np.bincount(K * text[:-1] + text[1:], minlength=K * K).reshape(K, K)


def bits_per_character(logits: np.ndarray, pairs: np.ndarray) -> float:
    return -np.sum(pairs * log_softmax(np.float64(logits), axis=-1)) / pairs.sum() / np.log(2)


def as_chain(initial: jax.Array, transitions: jax.Array) -> markov.Chain:
    return markov.Chain(initial, jnp.broadcast_to(transitions, (WINDOW - 1, K, K)))


def objective(params: tuple[jax.Array, jax.Array], frequencies: jax.Array, alpha: float) -> jax.Array:
    """The mean log-intersection with a window of the text, per character. At α = 1 it is the likelihood.

    With one path as the oracle the likelihood is log q of that path, whose mean needs only the pairs.
    """
    initial, transitions = map(jax.nn.log_softmax, params)
    likelihood = frequencies.sum(1) @ initial + (WINDOW - 1) * jnp.sum(frequencies * transitions)
    return (likelihood + markov.log_soft_probability(as_chain(*params), alpha)) / WINDOW


@jax.jit
def ascend(frequencies: jax.Array, alpha: float) -> jax.Array:
    """The transition logits after each step of gradient ascent with momentum, from the uniform chain."""

    def step(state: tuple, _: None) -> tuple[tuple, jax.Array]:
        params, velocity = state
        gradient = jax.grad(objective)(params, frequencies, alpha)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradient)
        params = jax.tree.map(lambda p, v: p + STEP_SIZE * v, params, velocity)
        return (params, velocity), params[1]

    zeros = jnp.zeros(K), jnp.zeros((K, K))
    return jax.lax.scan(step, (zeros, zeros), length=STOPS[-1])[1]


def candidates(pairs: np.ndarray) -> dict[str, list[Candidate]]:
    paths = {alpha: np.asarray(ascend(pairs / pairs.sum(), alpha)) for alpha in (1.0, *ALPHAS)}
    grid = [(alpha, stop) for alpha in ALPHAS for stop in FEW_STOPS]
    return {
        BASELINE: [Candidate(np.log(pairs + count), f"count={count:.3g}") for count in PSEUDO_COUNTS],
        "likelihood": [Candidate(paths[1][stop - 1], f"steps={stop}") for stop in STOPS],
        "likelihood + temperature": [Candidate(paths[1][n - 1] / t, f"T={t} steps={n}") for t, n in grid],
        "intersection": [Candidate(paths[a][n - 1], f"alpha={a} steps={n}") for a, n in grid],
    }


def compare(seed: int) -> list[dict]:
    training, validation, test = split(seed)
    rows = []
    for size in SIZES:
        held, tested = count_pairs(validation[:size]), count_pairs(test)
        for method, options in candidates(count_pairs(training[:size])).items():
            best = options[np.argmin([bits_per_character(option.logits, held) for option in options])]
            bits = round(bits_per_character(best.logits, tested), 4)
            rows.append({"split": seed, "size": size, "method": method, "chosen": best.setting, "bits": bits})
    return rows


def scores(rows: list[dict], method: str) -> np.ndarray:
    """Held-out bits per character, (splits, sizes)."""
    return np.reshape([row["bits"] for row in rows if row["method"] == method], (-1, len(SIZES)))


def draw(rows: list[dict], path: Path) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), sharex=True)
    for position, (method, (colour, marker)) in enumerate(LOOKS.items()):
        sizes = np.array(SIZES) * 1.07 ** (position - 1.5)  # apart, so that every bar shows
        style = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2, "capsize": 2}
        bits = scores(rows, method)
        left.errorbar(sizes, bits.mean(0), bits.std(0, ddof=1), label=method, **style)
        if method == BASELINE:
            right.axhline(0, color=colour, linewidth=1.2)
        else:
            excess = bits - scores(rows, BASELINE)
            right.errorbar(sizes, excess.mean(0), excess.std(0, ddof=1), **style)
    left.set(title="(a) Held-out text (lower is better)", ylabel="bits per character")
    right.set(title=f"(b) Difference from {BASELINE}, split by split", ylabel="bits per character")
    for axes in (left, right):
        axes.set(xscale="log", xlabel="characters of training text")
        axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
        axes.minorticks_off()
    left.legend(title=f"mean ± s.d. of {SPLITS} splits", alignment="left")
    figure.savefig(path)


def main() -> None:
    OUT.mkdir(exist_ok=True)
    rows = [row for seed in range(SPLITS) for row in compare(seed)]
    with (OUT / "scores.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    plt.switch_backend("agg")
    with plt.rc_context(STYLE):
        draw(rows, OUT / "held_out.png")
    print(f"Bits per character on the text of Python {platform.python_version()}, at sizes {SIZES}:")
    for method in LOOKS:
        bits = scores(rows, method)
        cells = (f"{mean:.3f} ± {sd:.3f}" for mean, sd in zip(bits.mean(0), bits.std(0, ddof=1), strict=True))
        print(f"| {method} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
