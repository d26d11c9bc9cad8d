"""The commands that open a run: `evaluate` and `predict`."""

import json
import sys
from collections.abc import Sequence

import numpy as np

from mpjax._core import files
from mpjax._core.text import printable, write_csv
from mpjax._metrics import METRICS
from mpjax._runs.names import local
from mpjax.cli.flags import Parser, optional
from mpjax.errors import InputError
from mpjax.training import Run, load_run
from mpjax.training.evaluation import READOUTS
from mpjax.training.saved import read_for


def evaluate(parser: Parser, arguments: Sequence[str]) -> None:
    _add_run(parser)
    add = parser.add_argument
    add(
        "--data",
        metavar="PATH",
        help="Its test split, or all of it if it has no splits. Default: the run's own.",
    )
    add(
        "--outliers",
        metavar="PATH",
        help="Inputs of none of the run's classes, to be told from the test split.",
    )
    add("--json", action="store_true", help="Print the figures as JSON.")
    flags = parser.read(arguments)
    run = load_run(flags.run, model=flags.model)
    figures = run.evaluate(flags.data, outliers=flags.outliers, readout=flags.readout)
    _print_notes(run, flags.readout, figures.pop("notes"))
    if flags.json:
        return print(json.dumps(figures, indent=1))
    print(f"{figures['examples']:,} examples, under the {figures['readout']} readout")
    if "left_out" in figures:
        print(f"Left out {figures['left_out']:,} that the run was trained on")
    sections = {
        "Scores": {name: figures[name] for name in METRICS if name in figures},
        "Accuracy by class": figures["classes"],
    }
    for title, values in (sections | {"AUROC against the outliers": figures.get("outliers")}).items():
        if values:
            print(title, *(f"  {printable(name):20} {value:.4f}" for name, value in values.items()), sep="\n")


def predict(parser: Parser, arguments: Sequence[str]) -> None:
    _add_run(parser)
    add = parser.add_argument
    add("inputs", nargs="*", metavar="FILE_OR_FOLDER", help="Images, folders of them, array files or tables.")
    add(
        "--top",
        type=int,
        default=3,
        metavar="N",
        help="How many classes to print for each input. Default: 3.",
    )
    add("--csv", metavar="FILE", help="Write each input's prediction and all its probabilities here.")
    flags = parser.read(arguments)
    if not flags.inputs:
        raise InputError("name at least one image, folder, array file or table after the run folder")
    if flags.top < 1:
        raise InputError(f"--top must be at least 1, not {flags.top}")
    is_ours = files.opens_with("input,prediction,")
    if flags.csv:
        files.check(local(flags.csv), is_ours)
    run = load_run(flags.run, model=flags.model)
    names, inputs = read_for(run, flags.inputs)
    rows = zip(names, run.predict(inputs, readout=flags.readout), strict=True)
    _print_notes(run, flags.readout)
    if flags.csv:
        body = ([name, run.class_names[row.argmax()], *row.tolist()] for name, row in rows)
        path = local(flags.csv)
        write_csv(path, [["input", "prediction", *run.class_names], *body], is_ours)
        return print(f"Wrote {len(names):,} predictions to {path}")
    for name, row in rows:
        likeliest = np.argsort(-row, kind="stable")[: flags.top]
        print(
            printable(
                f"{name}: " + ", ".join(f"{run.class_names[index]} {row[index]:.4f}" for index in likeliest)
            )
        )


def _add_run(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_argument("--model", metavar="REFERENCE", help="For a run of your own model: that model again.")
    parser.add_argument(
        "--readout",
        type=optional(str),
        choices=(*READOUTS, None),
        metavar="{" + ",".join(READOUTS) + "}",
        help="By default the temperature fitted on validation data, or the paper's where the run has none.",
    )


def _print_notes(run: Run, readout: str | None, notes: Sequence[str] = ()) -> None:
    notes = list(notes)
    if run.summary is None:
        notes.append("this run has not finished; using its latest checkpoint")
    if run.temperature is None and readout is None:
        notes.append("no temperature could be fitted for this run; using the paper's readout")
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
