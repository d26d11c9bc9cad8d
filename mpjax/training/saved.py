"""Read a run back from its folder, ready to predict."""

import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from mpjax import data as datasets
from mpjax._core.files import local
from mpjax._metrics import COVERING, accuracy_by_class
from mpjax._runs.folder import ENDINGS, RunFolder
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.data import copies
from mpjax.data.dataset import Range, Request, Sample
from mpjax.data.files import is_frame, shown
from mpjax.data.formats import arrays
from mpjax.data.images import pixels
from mpjax.data.images.brightness import brightened, check_brightness
from mpjax.data.sources import read_inputs, read_split
from mpjax.data.tables.encoding import Features, encoded
from mpjax.data.tables.schema import Schema
from mpjax.errors import InputError
from mpjax.training import assembly, evaluation, narration, scoring, state
from mpjax.training.config import Config
from mpjax.training.parts import probes, references
from mpjax.training.problem import Problems, reads_widely, stored_features, stored_schema, trained_hashes
from mpjax.training.resolve import config_of, draft
from mpjax.training.task import Task

Readout = Literal["paper", "skeleton", "temperature"]
Source = str | os.PathLike

_OTHER_HARDWARE = 0.01  # by how much it may change a run's NLL


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A trained model, with the settings and the records of its run.

    `config` has every default filled in. `model` is in evaluation mode.
    `summary` is None until the run has finished.
    `log_prior` is subtracted from the logits before any readout, and includes --adjust-afterwards.
    For data that is not images, `image_shape` is (D,) and `features` holds the statistics that encode it.
    For a table, `schema` has the role of each column.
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
    schema: Schema | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def temperature(self) -> float | None:
        """The temperature fitted on validation data; None without such data, or where it has no best one."""
        fitted = self.summary["temperature"] if self.summary else None
        return fitted["value"] if fitted and not fitted["at_limit"] else None

    def logits(self, inputs: ArrayLike) -> np.ndarray:
        """Return the network's outputs (N, classes) for inputs (N, *image_shape), with no readout applied.

        The inputs are preprocessed here. Give features unscaled; a data frame is matched by name.
        Images are uint8, or on the scale on which the training images were given.
        """
        inputs = self._checked_rows(inputs, self.features) if self.features else self._checked_images(inputs)
        if not len(inputs):
            return np.empty((0, len(self.class_names)), np.float32)
        inputs = brightened(encoded(inputs, self.features), self.gain)
        task = Task.of_model(self.model).replace(
            batch_size=min(self.config.batch_size or len(inputs), len(inputs)),
            model_program=getattr(self.config.model, "program", ""),
        )
        return scoring.class_scores(task, task.start, inputs)

    def predict(self, images: ArrayLike, *, readout: Readout | None = None) -> np.ndarray:
        """Return the probabilities (N, classes) of the inputs that `logits` takes.

        The default readout is "temperature" where the run has one, and otherwise "paper".
        """
        readout = self._readout(readout)
        return scipy.special.softmax(self._scores(self.logits(images), readout), axis=-1)

    def predict_files(self, paths: Iterable[Source], *, readout: Readout | None = None) -> np.ndarray:
        """Predict from image files and folders, array files or tables. Images are resized as needed."""
        sources = [paths] if isinstance(paths, Source) or is_frame(paths) else list(paths)
        return self.predict(self._read(sources), readout=readout)

    def evaluate(self, data: Any = None, *, outliers: Any = None, readout: Readout | None = None) -> Json:
        """Return what `mpjax evaluate --json` prints.

        Args:
            data: a name, a path or a data frame. Its test split is scored, or all if it has none. By default
                the run's own test split. What the run trained on is left out, and counted as `left_out`.
            outliers: inputs of none of the run's classes, which need no labels.
            readout: as in `predict`.
        """
        readout = self._readout(readout)
        left_out = 0
        if data is None:
            (inputs, labels), notes = self._own_test_split()
        else:
            (inputs, labels), sample = self._load(data)
            is_new, notes = self._new_examples(sample, data)
            inputs, labels, left_out = inputs[is_new], labels[is_new], int(np.sum(~is_new))
        logits = self._finite_logits(inputs)
        scores = self._scores(logits, readout)
        result: Json = {"examples": len(labels), "readout": readout, **evaluation.measure(scores, labels)}
        if labels.ndim == 1:
            by_class = accuracy_by_class(scores, labels)
            result["classes"] = {self.class_names[label]: value for label, value in by_class.items()}
        else:
            result["classes"] = {}
            notes = (*notes, COVERING)
        if left_out:
            result["left_out"] = left_out
        if outliers is not None:
            result["outliers"] = self._outlier_aurocs(logits, outliers, readout)
        return result | {"notes": list(notes)}

    def _outlier_aurocs(self, known_logits: np.ndarray, outliers: Source, readout: Readout) -> Json:
        from sklearn.metrics import roc_auc_score  # slow to import

        inputs = read_inputs([outliers], _request(self)._replace(test_only=True, may_differ=True)).inputs
        logits = np.concatenate([known_logits, self._finite_logits(inputs)])
        probabilities = scipy.special.softmax(self._scores(logits, readout), axis=-1)
        is_known = np.arange(len(logits)) < len(known_logits)
        return {
            name: float(roc_auc_score(is_known, score(logits, probabilities)))
            for name, score in evaluation.OUTLIER_SCORES.items()
        }

    def _read(self, sources: list[Any]) -> np.ndarray:
        """Return the inputs. What the command would note of a table, such as new words, is a warning."""
        sample = read_for(self, sources)
        for note in sample.notes if self.schema else ():
            warnings.warn(note, stacklevel=3)
        return sample.inputs

    def _checked_rows(self, inputs: Any, features: Features) -> np.ndarray:
        if self.schema and is_frame(inputs):
            return self._read([inputs])
        inputs = np.asarray(inputs)
        self._check_shape("numbers", inputs, inputs.shape[1:])
        # A table's missing values are filled in. In an array that had none in training, NaN is a mistake.
        unusable = np.isinf(inputs) if features.names else ~np.isfinite(inputs)
        if unusable.any():
            row, column = np.argwhere(unusable)[0]
            raise InputError(f"the inputs hold {inputs[row, column]} at row {row}, column {column}")
        return inputs.astype(float)

    def _checked_images(self, inputs: Any) -> np.ndarray:
        inputs = np.asarray(inputs)
        shape = inputs.shape[1:]
        if shape != self.image_shape and inputs.ndim in (3, 4):
            _, height, width, channels = pixels.channels_last(inputs).shape
            has_alpha = channels in (2, 4) and channels > self.image_shape[-1]
            shape = (height, width, channels - 1 if has_alpha else channels)
        self._check_shape("images", inputs, shape)
        return arrays.conform(inputs, shape, self.pixel_range) if len(inputs) else inputs

    def _check_shape(self, noun: str, inputs: np.ndarray, shape: tuple[int, ...]) -> None:
        if inputs.dtype.kind not in "biuf" or shape != self.image_shape:
            raise InputError(
                f"this run takes {noun} of shape {('N', *self.image_shape)}, "
                f"got {inputs.dtype} of shape {inputs.shape}"
            )

    def _finite_logits(self, inputs: np.ndarray) -> np.ndarray:
        logits = self.logits(inputs)
        finite = np.isfinite(logits.max(-1))
        if not finite.all():
            raise InputError(f"the logits of input {finite.argmin()} are not finite; check its scale")
        return logits

    def _readout(self, readout: Readout | None) -> Readout:
        if not readout:
            return "temperature" if self.temperature else "paper"
        if readout not in evaluation.READOUTS:
            raise InputError(f"readout must be one of {', '.join(evaluation.READOUTS)}, not {readout!r}")
        if readout == "temperature" and self.temperature is None:
            raise InputError(f"{self.path}: has no fitted temperature; choose the readout paper or skeleton")
        return readout

    def _scores(self, logits: np.ndarray, readout: Readout) -> np.ndarray:
        scores = logits if self.log_prior is None else logits - self.log_prior
        return evaluation.readout_factors(self.config.alpha or 1, self.temperature)[readout] * scores.astype(
            float
        )

    def _new_examples(self, sample: Sample, source: Source) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return which examples the run was not trained on, nor on their groups; and the notes."""
        trained, notes = trained_hashes(RunFolder(self.path)), sample.notes
        is_new = ~copies.are_among(encoded(sample.inputs, self.features), trained)
        cause = "the run was trained on all of it; leave out --data"
        if sample.groups is not None and (known := is_new & np.isin(sample.groups, trained)).any():
            group = repr(self.schema.name_of("group")) if self.schema else "groups"
            cause = (
                f"{known.sum():,} new rows cannot be scored, as the run was trained on others of their "
                f"{group}; if those are other ones that are only numbered alike, drop {group} from the data"
            )
            is_new, notes = is_new & ~known, (*notes, cause)
        if not is_new.any():
            raise InputError(f"{shown(source)}: {cause}")
        return is_new, notes

    def _load(self, source: Source) -> tuple[datasets.Split, Sample]:
        folder = RunFolder(self.path)
        request = _request(self)._replace(
            label_column=self.config.label_column,
            label_values=folder.facts["label_values"],
            reads_widely=reads_widely(folder),
        )
        part, sample = read_split(source, request)
        if folder.facts["checks_brightness"]:
            check_brightness(part.inputs, self.gain, f"{shown(source)}: its images")
        return part, sample

    def _own_test_split(self) -> tuple[datasets.Split, tuple[str, ...]]:
        folder = RunFolder(self.path)
        try:
            problem = Problems().stored(draft(self.config), folder)
            if problem.fingerprint != folder.recipe.fingerprint:
                raise InputError(f"{self.config.data} has changed")
        except InputError as error:
            raise InputError(f"cannot find the run's own test split ({error}); give --data") from None
        notes = (narration.copies(problem),) if problem.dataset.test_copies else ()
        return problem.dataset.splits["test"], notes


def load_run(path: Source, *, model: str | Callable | None = None) -> Run:
    """Open the run in a folder, with the weights of its latest checkpoint. It needs no training data.

    A folder never causes an import, so a run of one's own model needs that `model` again: the function or its
    reference. The options that the run recorded need not be repeated.
    """
    folder = RunFolder(local(path))
    recipe, recorded = folder.recipe, folder.recipe.model
    if model is None and not recorded.is_built_in:
        raise InputError(
            f"{folder.path}: has a model of your own, and a run folder imports nothing; name it again, "
            f"with --model or model=. It was {recorded.reference}"
        )
    if model is not None:
        recipe = recipe.replace(**references.find("model", model, recorded.given))
        held = f"{folder.path}: holds a run with --model {recorded.reference}"
        if not recorded.is_spelt_like(recipe.model) or recipe.replace(model=recorded) != folder.recipe:
            raise InputError(f"{held}, not {recipe.model}")
    if recorded.is_built_in:
        return open_run(folder, recipe)
    batch_size = min(recipe.batch_size or 1, folder.facts["sizes"]["train"])
    recipe = recipe.replace(model=probes.probe_model(recipe, *_shape_and_classes(folder), batch_size))
    if not (
        recorded.scores_like(recipe.model)
        if recorded.probe
        else _repeats_its_summary(open_run(folder, recipe))
    ):
        raise InputError(f"{held}, whose code has changed")
    return open_run(folder, recipe)


def _repeats_its_summary(run: Run) -> bool:
    """A run with no probe can check its model only by its own test split, while that is still there."""
    try:
        inputs, labels = run._own_test_split()[0]
    except InputError:
        return True
    nll = evaluation.measure(run._scores(run.logits(inputs), "paper"), labels)["nll"]
    return run.summary is None or math.isclose(nll, run.summary["test"]["nll"], rel_tol=_OTHER_HARDWARE)


def open_run(folder: RunFolder, recipe: Recipe) -> Run:
    facts, model = folder.facts, references.new_model(recipe, *_shape_and_classes(folder))
    summary, saved = folder.summary(), folder.checkpoint()
    if saved is None:
        raise InputError(f"{folder.path}: holds no checkpoint")
    if summary is not None and saved.epoch != recipe.epochs:
        raise InputError(
            f"{folder.path}: its last checkpoint is damaged; delete {ENDINGS['finished']} there "
            f"and train again, which resumes after epoch {saved.epoch}"
        )
    state.set_evaluation_mode(model)
    state.update(model, state.from_arrays(saved.arrays, state.split(model)[1]))
    return Run(
        path=folder.path,
        config=config_of(recipe),
        model=model,
        class_names=tuple(facts["class_names"]),
        image_shape=tuple(facts["image_shape"]),
        log_prior=assembly.build_offset(recipe, facts["class_counts"]),
        metrics=folder.metrics(),
        summary=summary,
        features=stored_features(folder),
        pixel_range=tuple(facts["pixel_range"]) if facts["pixel_range"] else None,
        gain=facts["gain"],
        schema=stored_schema(folder),
    )


def _shape_and_classes(folder: RunFolder) -> tuple[tuple[int, ...], int]:
    features = stored_features(folder)
    shape = (features.size,) if features else tuple(folder.facts["image_shape"])
    return shape, len(folder.facts["class_names"])


def read_for(run: Run, sources: list[Any]) -> Sample:
    """Return the inputs in the sources as the run takes them, with their names."""
    return read_inputs(sources, _request(run))


def _request(run: Run) -> Request:
    return Request(
        shape=run.image_shape, pixel_range=run.pixel_range, schema=run.schema, class_names=run.class_names
    )
