"""The commands that need no trainer: `verify`, `report` and `judge`."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

import mpjax
from mpjax._core.text import printable
from mpjax._runs.recipe import data_name
from mpjax.cli.flags import Parser, add_margin


def verify(parser: Parser, arguments: Sequence[str]) -> None:
    parser.read(arguments)
    rows = mpjax.verify.check_equations()
    table = Table("Equation", "Case", "Type", "Closed form", "Finite differences", "Tolerance", "", box=None)
    for row in rows:
        numbers = [f"{x:.1e}" for x in (row.closed_form_error, row.finite_difference_error, row.tolerance)]
        table.add_row(row.equation, row.case, row.dtype, *numbers, "ok" if row.passed else "MISMATCH")
    print("Each error is the distance from jax.grad, relative to the gradient's largest entry.")
    Console(markup=False, highlight=False, width=200).print(table)
    failed = [row for row in rows if not row.passed]
    if failed:
        raise SystemExit(f"mpjax: {len(failed)} of {len(rows)} gradients do not agree")
    print(f"All {len(rows)} gradients agree.")


def report(parser: Parser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY", help="A comparison, or a folder of run folders.")
    add("--out", metavar="FOLDER", help="Where to write; by default the study folder.")
    add("--control", metavar="METHOD", help="The method to set the others against.")
    add("--format", choices=("png", "pdf", "svg"), default="png", help="The figures' file format.")
    flags = parser.read(arguments)
    path = mpjax.study.report(flags.study, flags.out, control=flags.control, format=flags.format)
    print(f"Wrote {path}")


def judge(parser: Parser, arguments: Sequence[str]) -> None:
    from mpjax.study import judging
    from mpjax.study.names import as_list
    from mpjax.study.reports import sentences

    add = parser.add_argument
    add(
        "scores",
        metavar="SCORES",
        help="A table with the columns method, replicate (or seed) and the metric's; optionally data and "
        "condition; and example, if a row is one test example's loss.",
    )
    add(
        "--candidate",
        required=True,
        action="append",
        metavar="NAME",
        help="The method under test. May repeat.",
    )
    add("--metric", required=True, action="append", metavar="COLUMN", help="The column to judge. May repeat.")
    direction = parser.add_mutually_exclusive_group().add_argument
    direction("--higher-is-better", dest="higher", action="store_const", const=True, help="As for accuracy.")
    direction("--lower-is-better", dest="higher", action="store_const", const=False, help="As for a loss.")
    overlap = parser.add_mutually_exclusive_group().add_argument
    overlap("--same-test", action="store_true", help="Every replicate has the same test split.")
    overlap(
        "--test-share", type=float, metavar="X", help="Each replicate drew this share of the data to test."
    )
    add_margin(parser)
    add("--out", metavar="FOLDER", help="Where to write the report. Default: a folder under studies/.")
    flags = parser.read(arguments)
    out = flags.out or f"studies/{data_name(flags.scores)}-judged"
    options = flags.higher, flags.same_test, flags.test_share, flags.margin
    question = judging.Question(as_list(flags.candidate), as_list(flags.metric), *options)
    judged = judging.judgement(flags.scores, question, out)
    print(f"Wrote {out}/report.md", *map(printable, sentences.verdicts(judged)), sep="\n")
