"""The commands that open a run: `evaluate` and `predict`."""

import json
from collections.abc import Sequence

import numpy as np

from mpjax._core import files
from mpjax._core.files import local
from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax.cli.flags import Parser, print_note
from mpjax.errors import InputError
from mpjax.training import Run, load_run
from mpjax.training.evaluation import READOUTS
from mpjax.training.saved import read_for

_is_predictions_file = files.opens_with("input,prediction,")


def evaluate(parser: Parser, arguments: Sequence[str]) -> None:
    _add_run_flags(parser)
    add = parser.add_argument
    add("--data", metavar="PATH", help="Score its test split, or all if it has none. Default: the run's own.")
    add("--outliers", metavar="PATH", help="Inputs of none of the run's classes, to tell from the test data.")
    add("--json", action="store_true", help="Print the results as JSON.")
    flags = parser.read(arguments)

    run = load_run(flags.run, model=flags.model)
    results = run.evaluate(flags.data, outliers=flags.outliers, readout=flags.readout)
    for note in results.pop("notes"):
        print_note(note)
    _print_run_notes(run, flags.readout)
    if flags.json:
        print(json.dumps(results, indent=1))
        return
    print(f"{results['examples']:,} examples, under the {results['readout']} readout")
    if "left_out" in results:
        print(f"Left out {results['left_out']:,} that the run was trained on")
    _print_scores("Scores", {name: results[name] for name in METRICS if name in results})
    _print_scores("Accuracy by class", results["classes"])
    _print_scores("AUROC against the outliers", results.get("outliers", {}))


def predict(parser: Parser, arguments: Sequence[str]) -> None:
    _add_run_flags(parser)
    add = parser.add_argument
    add("inputs", nargs="*", metavar="FILE_OR_FOLDER", help="Images, folders of them, array files or tables.")
    add("--top", type=int, default=3, metavar="N", help="Classes to print for each input. Default: 3.")
    add("--csv", metavar="FILE", help="Write each input's prediction and all its probabilities here.")
    flags = parser.read(arguments)
    if not flags.inputs:
        raise InputError("name at least one image, folder, array file or table after the run folder")
    if flags.top < 1:
        raise InputError(f"--top must be at least 1, not {flags.top}")
    if flags.csv:
        files.check(local(flags.csv), _is_predictions_file)
        files.check_folder_exists(local(flags.csv))

    run = load_run(flags.run, model=flags.model)
    sample = read_for(run, flags.inputs)
    names, inputs = sample.names, sample.inputs
    for note in sample.notes:
        print_note(note)
    predictions = zip(names, run.predict(inputs, readout=flags.readout), strict=True)
    _print_run_notes(run, flags.readout)
    if flags.csv:
        rows = [["input", "prediction", *run.class_names]]
        for name, probabilities in predictions:
            rows.append([name, run.class_names[probabilities.argmax()], *probabilities.tolist()])
        files.write_csv(local(flags.csv), rows, _is_predictions_file)
        print(f"Wrote {len(names):,} predictions to {local(flags.csv)}")
        return
    for name, probabilities in predictions:
        likeliest = np.argsort(-probabilities, kind="stable")[: flags.top]
        classes = ", ".join(f"{run.class_names[label]} {probabilities[label]:.4f}" for label in likeliest)
        print(printable(f"{name}: {classes}"))


def _add_run_flags(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_argument("--model", metavar="REFERENCE", help="For a run of your own model: that model again.")
    parser.add_argument(
        "--readout",
        choices=READOUTS,
        help="By default the temperature fitted on validation data, or the paper's where the run has none.",
    )


def _print_run_notes(run: Run, readout: str | None) -> None:
    if run.summary is None:
        print_note("this run has not finished; using its latest checkpoint")
    if run.temperature is None and readout is None:
        print_note("no temperature could be fitted for this run; using the paper's readout")


def _print_scores(title: str, scores: dict[str, float]) -> None:
    if scores:
        print(title)
    for name, score in scores.items():
        print(f"  {printable(name):20} {score:.4f}")
