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
        errors = (
            f"{value:.1e}" for value in (row.closed_form_error, row.finite_difference_error, row.tolerance)
        )
        table.add_row(row.equation, row.case, row.dtype, *errors, "ok" if row.passed else "MISMATCH")
    print("Each error is the distance from jax.grad, relative to the gradient's largest entry.")
    Console(markup=False, highlight=False, width=200).print(table)
    if failures := sum(not row.passed for row in rows):
        raise SystemExit(f"mpjax: {failures} of {len(rows)} gradients do not agree")
    print(f"All {len(rows)} gradients agree.")


def report(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("study", metavar="STUDY", help="A comparison, or a folder of run folders.")
    parser.add_out("Where to write; by default the study folder.")
    parser.add_argument("--control", metavar="METHOD", help="The method to set the others against.")
    parser.add_argument("--format", choices=("png", "pdf", "svg"), default="png", help="Of the figures.")
    flags = parser.read(arguments)
    print(f"Wrote {mpjax.study.report(flags.study, flags.out, control=flags.control, format=flags.format)}")
