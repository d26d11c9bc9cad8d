"""A run as it is read back from its folder, ready to predict."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from flax import nnx

from mpjax._core.door import ArrayLike
from mpjax._runs import records
from mpjax.data import read_images
from mpjax.errors import InputError
from mpjax.training import checkpoints, criteria, devices, evaluation, step
from mpjax.training.config import Config
from mpjax.training.models import Classifier, build_model

Readout = Literal["paper", "skeleton", "temperature"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """`model` is in evaluation mode. `summary` is None until the run has finished."""

    path: Path
    config: Config
    model: Classifier
    class_names: tuple[str, ...]
    image_shape: tuple[int, int, int]
    log_prior: np.ndarray | None
    metrics: list[dict[str, Any]]
    summary: dict[str, Any] | None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def temperature(self) -> float | None:
        """The temperature fitted on validation data; None without such data, or where it has no best one."""
        fitted = self.summary and self.summary["temperature"]
        return fitted["value"] if fitted and not fitted["at_limit"] else None

    def predict(self, images: ArrayLike, *, readout: Readout | None = None) -> np.ndarray:
        """Probabilities (N, classes) of uint8 images (N, *image_shape).

        The default readout is "temperature" where the run has one, and otherwise "paper".
        """
        readout = readout or ("temperature" if self.temperature else "paper")
        if readout not in evaluation.READOUTS:
            raise InputError(f"readout must be one of {', '.join(evaluation.READOUTS)}, not {readout!r}")
        if readout == "temperature" and self.temperature is None:
            raise InputError(f"{self.path}: has no fitted temperature; choose the readout paper or skeleton")
        images = np.asarray(images)
        images = (
            images[..., None] if images.ndim == 3 and (*images.shape[1:], 1) == self.image_shape else images
        )
        if images.dtype != np.uint8 or images.shape[1:] != self.image_shape:
            raise InputError(
                f"this run takes uint8 images of shape {('N', *self.image_shape)}, "
                f"got {images.dtype} of shape {images.shape}"
            )
        if not len(images):
            return np.empty((0, len(self.class_names)))
        batch_size = min(self.config.batch_size, len(images))
        scores = evaluation.class_scores(
            self.model, criteria.build_readout(self.log_prior), images, batch_size
        )
        factor = {"paper": 1, "skeleton": self.config.alpha, "temperature": 1 / (self.temperature or 1)}
        return scipy.special.softmax(factor[readout] * scores.astype(float), axis=-1)

    def predict_files(
        self, paths: Iterable[str | os.PathLike], *, readout: Readout | None = None
    ) -> np.ndarray:
        """`predict` for image files, which are converted and resized to the run's shape."""
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        return self.predict(read_images(paths, shape=self.image_shape), readout=readout)


def load_run(path: str | os.PathLike) -> Run:
    """The run in a folder, with the weights of its latest checkpoint. It needs none of the training data."""
    folder = Path(path).expanduser()
    record = devices.from_leader(lambda: records.read(folder))
    config, data = stored_config(record), record.config["data"]
    arrays = devices.from_leader(lambda: checkpoints.Checkpoints(folder / records.CHECKPOINT).read())
    if arrays is None:
        raise InputError(f"{folder}: holds no checkpoint")
    model = build_model(config, data["image_shape"], len(data["class_names"]))
    model.eval()
    params, rest = (checkpoints.to_variables(arrays, like) for like in step.split(model)[1:])
    nnx.update(model, jax.tree.map(jnp.asarray, params), step.with_keys(jax.tree.map(jnp.asarray, rest)))
    log_prior = criteria.build_log_prior(config, data["class_counts"])
    names, shape = tuple(data["class_names"]), tuple(data["image_shape"])
    return Run(folder, config, model, names, shape, log_prior, record.metrics, record.summary)


def stored_config(record: records.Record) -> Config:
    """A setting that the folder does not name has its default."""
    settings = record.config["settings"]
    if unknown := sorted(settings.keys() - {field.name for field in dataclasses.fields(Config)}):
        raise InputError(f"{record.path}: this mpjax has no setting {records.flag(unknown[0])}; upgrade it")
    return Config(**settings)
