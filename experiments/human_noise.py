"""Doubt, α and ELR against their controls, on frozen DINOv2 features of CIFAR-10 with a crowd's real labels.

Run `python experiments/human_noise.py --data cifar10-jpeg --labels cifar10n.csv`. Making the features needs
`pip install torch transformers`.

The labels are CIFAR-10N's. Crowd workers gave them, and Wei, Zhu, Cheng, Liu, Niu and Liu (ICLR 2022)
collected them, under CC BY-NC 4.0: https://github.com/UCSC-REAL/cifar-10-100n.
"""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import tyro
from _studies import WithoutWinners, read_runs, read_verdicts, save_comparison, stack
from flax import nnx

from mpjax.data import Dataset, from_arrays, read_images
from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
NETWORK, SIDE = "facebook/dinov2-small", 98  # the side of the small crops that it was trained on
LABEL_SETS = ("aggregate", "worst")
SETTINGS = {"model": "linear", "epochs": 10, "batch_size": 256}
RULES = {"controls": ["cross-entropy", "label-smoothing", "gce"], "metrics": ["accuracy"]}


class ELR(nnx.Module):
    """Early-learning regularisation (Liu et al. 2020)."""

    def __init__(self, weight=3.0, momentum=0.7, *, examples, classes):
        self.weight, self.momentum = weight, momentum
        self.targets = nnx.Variable(jnp.zeros((examples, classes)))

    def __call__(self, logits, labels, *, indices):
        q = jax.nn.softmax(logits).clip(1e-4, 1 - 1e-4)
        seen = jax.lax.stop_gradient(q / q.sum(-1, keepdims=True))
        targets = self.momentum * self.targets[indices] + (1 - self.momentum) * seen
        self.targets[indices] = targets
        penalty = jnp.log1p(-(targets * q).sum(-1))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels) + self.weight * penalty


# With hard labels and a linear model α is only a step size, so it is tried on labels that are doubted.
CANDIDATES = {
    "doubt": {"doubt": [0.1, 0.3]},
    "alpha": {"doubt": 0.3, "alpha": [0.7, 1.5]},
    "elr": {"objective": [functools.partial(ELR, weight=weight) for weight in (1.0, 3.0)]},
}


def embed(paths: list[Path]) -> np.ndarray:
    """Return the frozen network's feature of each image."""
    import torch
    from transformers import AutoModel

    network, features = AutoModel.from_pretrained(NETWORK).eval(), []
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    for start in range(0, len(paths), 50):
        pixels = torch.tensor(read_images(paths[start : start + 50], shape=(SIDE, SIDE, 3))) / 255
        with torch.inference_mode():
            features.append(network(((pixels - mean) / deviation).permute(0, 3, 1, 2)).pooler_output.numpy())
    return np.concatenate(features)


def features_of(paths: list[Path], cache: Path) -> np.ndarray:
    """The features are kept a thousand at a time, so that the script resumes."""
    cache.mkdir(parents=True, exist_ok=True)
    parts = {cache / f"{start}.npy": paths[start : start + 1000] for start in range(0, len(paths), 1000)}
    for file, own in parts.items():
        if not file.exists():
            np.save(cache / "unfinished.npy", embed(own))
            (cache / "unfinished.npy").rename(file)
    return np.concatenate([np.load(file) for file in parts])


def datasets(images: Path, labels: pd.DataFrame, cache: Path) -> dict[str, Dataset]:
    """Training and validation get the crowd's labels. Only the test split has true ones."""
    test_paths = sorted(images.glob("test/*/*.jpg"))
    train = features_of([images / file for file in labels["file"]], cache / "train")
    test = features_of(test_paths, cache / "test"), [path.parent.name for path in test_paths]
    return {name: from_arrays(train, labels[name].tolist(), *test) for name in LABEL_SETS}


def main(
    data: Path,
    labels: Path,
    features: Path = Path("studies/dinov2-features"),
    study: Path = Path("studies/human-noise"),
    out: Path = OUT,
) -> None:
    """Run the comparisons, which share their controls' trials.

    Args:
        data: the folder of CIFAR-10's JPEG copy.
        labels: a table of each training `file` in that folder, with its `aggregate` and `worst` class.
        features: where the features are kept.
        study: where the trials are kept, so that the script resumes.
        out: where the tables go.
    """
    by_labels, runs, verdicts = datasets(data, pd.read_csv(labels), features), {}, {}
    for name, candidate in CANDIDATES.items():
        compare(grid(**SETTINGS | candidate), study, dataset=by_labels, runner=WithoutWinners, **RULES)
        runs[name], verdicts[name] = read_runs(study), read_verdicts(study)
    save_comparison(stack(runs, "comparison"), stack(verdicts, "comparison"), out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
