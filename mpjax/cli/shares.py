"""The command `bound`."""

import json
import sys
from collections.abc import Sequence

from mpjax._core import files
from mpjax._core.text import printable, write_csv
from mpjax._runs.names import local
from mpjax.cli.flags import Parser
from mpjax.errors import InputError
from mpjax.study import gallery, shares


def bound(parser: Parser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--event", required=True, metavar="PATH", help="The known cases: a table, arrays or images.")
    add("--population", required=True, metavar="PATH", help="The unlabelled examples, in the same form.")
    add("--confidence", type=float, default=0.95, metavar="X", help="That the limit holds. Default: 0.95.")
    add("--model", metavar="TEXT", help="As for train. Default: mlp for features, and vanilla for images.")
    add("--epochs", type=int, default=30, metavar="N", help="The most that it trains. Default: 30.")
    add("--features", nargs="+", metavar="NAME", help="A table's columns to learn from.")
    add("--image-size", type=int, metavar="N", help="Resize every image to this many pixels square.")
    add("--seed", type=int, default=0, metavar="N", help="Of the parts and the weights. Default: 0.")
    add("--json", action="store_true", help="Print the figures as JSON.")
    add("--csv", metavar="FILE", help="Write each example's chance of belonging to the event here.")
    add("--figure", metavar="FILE", help="Draw the ratio against the threshold, as .png, .pdf or .svg.")
    settings = vars(parser.read(arguments))
    as_json, table, figure = (settings.pop(name) for name in ("json", "csv", "figure"))
    is_ours = files.opens_with("input,chance\n")
    if table:
        files.check(local(table), is_ours)
    if figure:
        gallery.check(local(figure))
    for path in filter(None, (table, figure)):
        if not local(path).parent.is_dir():
            raise InputError(f"{path}: its folder does not exist")

    found = shares.bound(**settings)
    for note in found.notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
    if as_json:
        print(json.dumps({name: getattr(found, name) for name in ("upper", "estimate", "confidence")}))
    else:
        upper = shares.rounded_up(found.upper)
        print(
            f"With {100 * found.confidence:g}% confidence, at most {upper:.1%} of the population is like "
            f"the known cases; the estimate is {found.estimate:.1%}."
        )
    if table:
        rows = zip(found.names, found.chances.round(6).tolist(), strict=True)
        write_csv(local(table), [("input", "chance"), *rows], is_ours)
    if figure:
        gallery.write(local(figure), found.figure())
