"""The command `bound`."""

import json
from collections.abc import Sequence

from mpjax._core import files
from mpjax._core.files import local
from mpjax.cli.flags import Parser, print_note
from mpjax.data.files import listed
from mpjax.shares import limit
from mpjax.study.reports import gallery

_is_chances_file = files.opens_with("input,chance\n")


def bound(parser: Parser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--event", required=True, metavar="PATH", help="The known cases: a table, arrays or images.")
    add("--population", required=True, metavar="PATH", help="The unlabelled examples, in the same form.")
    add("--confidence", type=float, default=0.95, metavar="X", help="The confidence level. Default: 0.95.")
    add("--model", metavar="TEXT", help="As for train. Default: mlp for features, and vanilla for images.")
    add("--epochs", type=int, default=30, metavar="N", help="Train for at most this many. Default: 30.")
    add("--features", nargs="+", metavar="NAME", help="A table's columns to learn from.")
    add("--ignore", nargs="+", metavar="NAME", help="A table's columns to leave out.")
    add("--group", metavar="COLUMN", help="As for train. Default: an identifier that repeats.")
    add("--no-header", action="store_true", help="The tables have no header; columns are named 1, 2 and on.")
    add("--image-size", type=int, metavar="N", help="Resize every image to this many pixels square.")
    add("--seed", type=int, default=0, metavar="N", help="The seed of the splits and weights. Default: 0.")
    add("--json", action="store_true", help="Print the limit, and what it rests on, as JSON.")
    add("--csv", metavar="FILE", help="Write each example's chance of belonging to the event here.")
    add("--figure", metavar="FILE", help="Draw the ratio against the threshold, as .png, .pdf or .svg.")
    settings = vars(parser.read(arguments))
    as_json, csv_path, figure_path = settings.pop("json"), settings.pop("csv"), settings.pop("figure")
    if csv_path:
        files.check(local(csv_path), _is_chances_file)
    if figure_path:
        gallery.check(local(figure_path))
    for path in (csv_path, figure_path):
        if path:
            files.check_folder_exists(local(path))

    share = limit.bound(**settings)
    for note in share.notes:
        print_note(note)
    if as_json:
        facts = {
            name: getattr(share, name)
            for name in ("upper", "estimate", "confidence", "sizes", "auc", "columns")
        }
        print(json.dumps(facts | {"estimate": share.estimate if share.upper < 1 else None}))
    else:
        print(_in_words(share))
    if csv_path:
        rows = zip(share.names, share.chances.round(6).tolist(), strict=True)
        files.write_csv(local(csv_path), [("input", "chance"), *rows], _is_chances_file)
    if figure_path:
        gallery.write(local(figure_path), share.figure())


def _in_words(share: limit.Share) -> str:
    text = (
        f"With {100 * share.confidence:g}% confidence, at most {limit.rounded_up(share.upper):.1%} "
        "of the population is like the known cases"
    )
    if share.upper < 1:
        text += f"; the largest share that fits is about {share.estimate:.1%}"
    text += ".\nThis rests on {:,} known cases and a population of {:,}".format(*share.sizes)
    if share.auc is not None:
        text += f", which were told apart with an AUC of {share.auc:.3f}"
    return text + (f", mostly by {listed(share.columns, most=5)}." if share.columns else ".")
