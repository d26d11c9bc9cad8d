"""The commands that need no trainer: `verify` and `report`."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

import mpjax
from mpjax.cli.flags import Parser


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
