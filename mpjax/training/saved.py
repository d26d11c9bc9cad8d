"""A run as it is read back from its folder, ready to predict."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from mpjax import data as datasets
from mpjax._metrics import COVERING, accuracy_by_class
from mpjax._runs import checkpoints, records
from mpjax._runs.names import local
from mpjax._runs.records import Json, Record
from mpjax.data import arrays, copies, pixels
from mpjax.data.dataset import Range
from mpjax.data.files import reading, shown
from mpjax.data.inputs import load_like, read_inputs
from mpjax.errors import InputError
from mpjax.training import assembly, devices, evaluation, narration, references, state
from mpjax.training.config import USUAL_BATCH_SIZE, Config, from_record
from mpjax.training.inputs import Features, brightened, check_brightness, encoded, scale_pixels
from mpjax.training.network import Network
from mpjax.training.problem import recorded_features, recorded_problem, trained_hashes

Readout = Literal["paper", "skeleton", "temperature"]
Source = str | os.PathLike


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """`model` is in evaluation mode. `summary` is None until the run has finished.

    For data that is not images, `image_shape` is (D,) and `features` holds the figures that encode it.
    `pixel_range` is that of the training data, and `gain` multiplies its bytes if they were nearly black.
    """

    path: Path
    config: Config
    model: Any
    class_names: tuple[str, ...]
    image_shape: tuple[int, ...]
    log_prior: np.ndarray | None
    metrics: list[dict[str, Any]]
    summary: dict[str, Any] | None
    features: Features | None = None
    pixel_range: Range | None = None
    gain: int = 1

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def temperature(self) -> float | None:
        """The temperature fitted on validation data; None without such data, or where it has no best one."""
        fitted = self.summary and self.summary["temperature"]
        return fitted["value"] if fitted and not fitted["at_limit"] else None

    def logits(self, inputs: ArrayLike) -> np.ndarray:
        """The network's outputs (N, classes), for inputs (N, *image_shape).

        Features are unscaled; a data frame may hold words and gaps. Images
        are uint8, or on the scale on which the training images were given.
        """
        inputs = self._checked(inputs)
        if not len(inputs):
            return np.empty((0, len(self.class_names)), np.float32)
        size = min(self.config.batch_size or USUAL_BATCH_SIZE, len(inputs))
        network, functions = Network(self.model), (Partial(scale_pixels), Partial(jnp.asarray))
        inputs = brightened(encoded(inputs, self.features), self.gain)
        return network.class_scores(network.variables, *functions, inputs, size)

    def predict(self, images: ArrayLike, *, readout: Readout | None = None) -> np.ndarray:
        """Probabilities (N, classes) of the inputs that `logits` takes.

        The default readout is "temperature" where the run has one, and otherwise "paper".
        """
        readout = self._readout(readout)
        return scipy.special.softmax(self._scores(self.logits(images), readout), axis=-1)

    def predict_files(self, paths: Iterable[Source], *, readout: Readout | None = None) -> np.ndarray:
        """`predict` for image files and folders, array files or tables. Images are resized as needed."""
        return self.predict(
            read_for(self, [paths] if isinstance(paths, Source) else list(paths))[1], readout=readout
        )

    def evaluate(
        self, data: Source | None = None, *, outliers: Source | None = None, readout: Readout | None = None
    ) -> Json:
        """What `mpjax evaluate --json` prints.

        Args:
            data: a name or a path. Its test split is scored, or all of it if it has no splits. By default the
                run's own test split. What the run trained on is left out, and counted as `left_out`.
            outliers: inputs of none of the run's classes, which need no labels.
            readout: as in `predict`.
        """
        readout = self._readout(readout)
        (inputs, labels), notes = self._own_test_split() if data is None else self._load(data)
        left_out = 0
        if data is not None:
            is_new = self._is_new(inputs)
            if not is_new.any():
                raise InputError(f"{shown(data)}: the run was trained on all of it; leave out --data")
            inputs, labels, left_out = inputs[is_new], labels[is_new], int(np.sum(~is_new))
        logits = self._finite_logits(inputs)
        scores = self._scores(logits, readout)
        by_class = accuracy_by_class(scores, labels) if labels.ndim == 1 else {}
        notes += () if labels.ndim == 1 else (COVERING,)
        figures: Json = {"examples": len(labels), "readout": readout, **evaluation.measure(scores, labels)}
        figures["classes"] = {self.class_names[label]: value for label, value in by_class.items()}
        if left_out:
            figures["left_out"] = left_out
        if outliers is not None:
            from sklearn.metrics import roc_auc_score  # slow to import

            both = np.concatenate(
                [logits, self._finite_logits(read_for(self, [outliers], test_only=True)[1])]
            )
            probabilities = scipy.special.softmax(self._scores(both, readout), axis=-1)
            known = np.arange(len(both)) < len(logits)
            figures["outliers"] = {
                name: float(roc_auc_score(known, score(both, probabilities)))
                for name, score in evaluation.OUTLIER_SCORES.items()
            }
        return figures | {"notes": list(notes)}

    def _checked(self, inputs: Any) -> np.ndarray:
        if self.features and self.features.names and hasattr(inputs, "columns"):  # a data frame
            from mpjax.data import columns, tables

            with reading("the data frame"):
                cells = tables.with_columns(inputs.rename(columns=str), self.features.names)
                inputs = columns.parse(cells[self.features.names], ",", self.features.categories)[0]
        inputs = np.asarray(inputs)
        shape = inputs.shape[1:]
        if not self.features and shape != self.image_shape and inputs.ndim in (3, 4):
            *size, channels = pixels.channels_last(inputs).shape[1:]
            shape = (*size, channels - (channels in (2, 4) and channels > self.image_shape[-1]))  # less alpha
        if inputs.dtype.kind not in "biuf" or shape != self.image_shape:
            raise InputError(
                f"this run takes {'numbers' if self.features else 'images'} of shape "
                f"{('N', *self.image_shape)}, got {inputs.dtype} of shape {inputs.shape}"
            )
        if not self.features:
            return arrays.conform(inputs, shape, self.pixel_range) if len(inputs) else inputs
        # A table's gaps are filled. An array that had none in training holds NaN by mistake.
        unusable = np.isinf(inputs) if self.features.names else ~np.isfinite(inputs)
        if unusable.any():
            row, column = np.argwhere(unusable)[0]
            raise InputError(f"the inputs hold {inputs[row, column]} at row {row}, column {column}")
        return inputs.astype(float)

    def _finite_logits(self, inputs: np.ndarray) -> np.ndarray:
        logits = self.logits(inputs)
        if not (finite := np.isfinite(logits.max(-1))).all():
            raise InputError(f"the logits of input {finite.argmin()} are not finite; check its scale")
        return logits

    def _readout(self, readout: Readout | None) -> Readout:
        readout = readout or ("temperature" if self.temperature else "paper")
        if readout not in evaluation.READOUTS:
            raise InputError(f"readout must be one of {', '.join(evaluation.READOUTS)}, not {readout!r}")
        if readout == "temperature" and self.temperature is None:
            raise InputError(f"{self.path}: has no fitted temperature; choose the readout paper or skeleton")
        return readout

    def _scores(self, logits: np.ndarray, readout: Readout) -> np.ndarray:
        factor = {"paper": 1, "skeleton": self.config.alpha, "temperature": 1 / (self.temperature or 1)}
        return factor[readout] * (logits if self.log_prior is None else logits - self.log_prior).astype(float)

    def _is_new(self, inputs: np.ndarray) -> np.ndarray:
        trained = trained_hashes(records.read(self.path))
        return np.isin(copies.hashes(encoded(inputs, self.features)), trained, invert=True)

    def _load(self, source: Source) -> tuple[datasets.Split, tuple[str, ...]]:
        facts = records.read_config(self.path)["data"]
        part, notes = load_like(
            source,
            **_layout(self),
            class_names=self.class_names,
            label_column=self.config.label_column,
            label_values=facts.get("label_values"),
        )
        if facts["screened"]:  # an earlier format does not say how bright its images were
            check_brightness(part.inputs, self.gain, f"{shown(source)}: its images")
        return part, notes

    def _own_test_split(self) -> tuple[datasets.Split, tuple[str, ...]]:
        record = records.read(self.path)
        try:
            problem = recorded_problem(self.config, record)
            dataset = problem.dataset
            if dataset.test is None or dataset.fingerprint() != record.config["data"]["fingerprint"]:
                raise InputError(f"{self.config.data} has changed")
        except InputError as error:
            raise InputError(f"cannot find the run's own test split ({error}); give --data") from None
        return dataset.test, (narration.copies(problem),) if dataset.test_copies else ()


def load_run(path: Source, *, model: str | Callable | None = None) -> Run:
    """The run in a folder, with the weights of its latest checkpoint. It needs none of the training data.

    A folder never causes an import, so a run of one's own model needs that `model` again: the function or its
    reference. The options that the run recorded need not be repeated.
    """
    record = devices.from_leader(lambda: records.read(local(path)))
    config = from_record(record)
    recorded = config.function("model")
    if model is None and recorded.function is None:
        raise InputError(
            f"{record.path}: has a model of your own, and a run folder imports nothing; name it again, "
            f"with --model or model=. It was {recorded.record['reference']}"
        )
    if model is not None:
        if recorded.digest:
            given = references.parse(recorded.record["reference"])[2]
            model = references.with_options(
                model, {key: value for key, value in given.items() if value is not ...}
            )
        named = dataclasses.replace(config, model=model)
        if named != config:
            cause = (
                "whose code has changed" if recorded.was_edited_into(named.model) else f"not {named.model}"
            )
            raise InputError(
                f"{record.path}: holds a run with --model {recorded.record['reference']}, {cause}"
            )
        config = named
    return open_run(record, config)


def open_run(record: Record, config: Config) -> Run:
    facts = record.config["data"]
    saved = devices.from_leader(functools.partial(checkpoints.read, record.path))
    if saved is None:
        raise InputError(f"{record.path}: holds no checkpoint")
    if record.summary is not None and saved.epoch != config.epochs:
        raise InputError(
            f"{record.path}: its last checkpoint is damaged; delete {records.SUMMARY} there and train again, "
            f"which resumes after epoch {saved.epoch}"
        )
    names, shape = tuple(facts["class_names"]), tuple(facts["image_shape"])
    features = recorded_features(record)
    model = assembly.build_model(config, (features.size,) if features else shape, len(names))
    state.evaluating(model)
    state.update(model, state.from_arrays(saved.arrays, state.split(model)[1]))
    log_prior = assembly.build_offset(config, facts["class_counts"])
    ends = facts.get("pixel_range")
    scales = features, ends and (ends[0], ends[1]), facts.get("gain", 1)
    return Run(record.path, config, model, names, shape, log_prior, record.metrics, record.summary, *scales)


def read_for(run: Run, sources: list[Source], *, test_only: bool = False) -> tuple[list[str], np.ndarray]:
    """A name for each input in the sources, and the inputs as the run takes them."""
    return read_inputs(sources, **_layout(run), test_only=test_only)


def _layout(run: Run) -> Json:
    layout: Json = {"shape": run.image_shape, "pixel_range": run.pixel_range}
    if run.features:
        layout |= {"feature_names": run.features.names, "categories": run.features.categories}
    return layout
