"""The commands that train: `train`, `sweep` and `compare`. They have a flag for each field of `Config`."""

import argparse
import re
import typing
from collections.abc import Sequence
from typing import Any, Literal

from mpjax import study
from mpjax._metrics import METRICS
from mpjax._runs.recipe import COLUMN_LISTS, flag
from mpjax.cli.flags import Parser, add_margin
from mpjax.training import Config, folders, narration
from mpjax.training.config import FIELDS, value_type
from mpjax.training.devices import cluster, sharding
from mpjax.training.problem import Problems
from mpjax.training.resolve import draft
from mpjax.training.run import train_in_folder

_METAVARS: dict[Any, str] = {str: "TEXT", int: "N", float: "X"}


def train(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="The run folder. Default: one under runs/.")
    _add_settings(parser, several_values=False)
    flags = parser.read(arguments)
    _start_devices(flags)
    settings = _given_settings(flags)
    config = Config(**{name: values[-1] for name, values in settings.items()})
    _note_unused(settings, [config])
    train_in_folder(folders.place(config, flags.out, Problems()), verbose=True)


def sweep(parser: Parser, arguments: Sequence[str]) -> None:
    flags, configs = _read_study(parser, arguments)
    study.sweep(configs, flags.out, shard=flags.shard)


def compare(parser: Parser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add(
        "--controls",
        "--control",
        nargs="+",
        action="extend",
        metavar="CONTROL",
        help="In place of cross-entropy, L2, label-smoothing, dropout and the baselines of uncertain labels: "
        "a method's name, SETTING=X,Y or an objective.",
    )
    add(
        "--confirm",
        type=int,
        metavar="J",
        help="Replicates, each tuned afresh. Default: 10 folds, or 5 if the data has a test split.",
    )
    add(
        "--metric",
        nargs="+",
        action="extend",
        metavar="METRIC",
        help=f"{', '.join(METRICS)}, or your own as FILE.py:NAME. Each chooses its own winners, and gets "
        "its own verdict. Default: nll and accuracy; accuracy for noisy labels or sets; balanced_accuracy "
        "for a long tail.",
    )
    add_margin(parser)
    add("--trials", type=int, metavar="N", help="The cap on a method's trials in a replicate. Default: 60.")
    flags, configs = _read_study(parser, arguments)
    study.compare(
        configs,
        flags.out,
        controls=flags.controls,
        confirm=flags.confirm,
        metrics=flags.metric,
        margin=flags.margin,
        trials=flags.trials,
        validation_fraction=configs[0].validation_fraction if flags.validation_fraction else None,
        shard=flags.shard,
    )


def _read_study(parser: Parser, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[Config]]:
    """Parse the flags that `sweep` and `compare` share, and return them with their grid of configs."""
    add = parser.add_argument
    add("--out", metavar="FOLDER", help="The study folder. Default: one under studies/.")
    add("--shard", type=_shard, default="0/1", metavar="I/N", help="Train part I of N; count from 0 or 1.")
    _add_settings(parser, several_values=True)
    flags = parser.read(arguments)
    _start_devices(flags)
    settings = _given_settings(flags)
    configs = study.grid(**settings)
    _note_unused(settings, configs)
    return flags, configs


def _add_settings(parser: Parser, *, several_values: bool) -> None:
    """Add a flag for each field of `Config`, grouped by topic, and the flags of distributed training."""
    parser.usage = "%(prog)s [flags]"
    groups = {}
    for field in FIELDS.values():
        topic, help = field.metadata["topic"], field.metadata["help"]
        if topic not in groups:
            groups[topic] = parser.add_argument_group(topic)
        if field.default:
            help += f" Default: {field.default}."
        groups[topic].add_argument(flag(field.name), help=help, **_flag_options(field.name, several_values))

    add = parser.add_argument_group("several processes", "Start the same command in each.").add_argument
    add("--distributed", action=argparse.BooleanOptionalAction, help="Join those of SLURM, MPI or a TPU.")
    add("--coordinator", metavar="HOST:PORT", help="Process 0. It listens on all interfaces unless loopback.")
    add("--num-processes", type=int, metavar="N", help="With --coordinator: how many there are.")
    add("--process-id", type=int, metavar="I", help="With --coordinator: this one's number, from 0.")


def _flag_options(name: str, several_values: bool) -> dict[str, Any]:
    """Return the options of `add_argument` for a setting. A repeated flag collects its values in a list."""
    options, wanted = {"action": "extend", "nargs": "*" if several_values else 1}, value_type(name)
    if name in COLUMN_LISTS:
        return options | {"nargs": "+", "metavar": "NAME"}
    if wanted is bool and several_values:
        return options | {"type": _boolean, "metavar": "BOOL"}
    if name.startswith("no_"):
        return {"action": "store_const", "const": True}
    if wanted is bool:
        return {"action": argparse.BooleanOptionalAction}
    if typing.get_origin(wanted) is Literal:
        return options | {"choices": typing.get_args(wanted)}
    return options | {"type": wanted, "metavar": _METAVARS[wanted]}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return text.lower() == "true"


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"must be I/N, such as 0/4, not {text!r}")
    return int(match[1]), int(match[2])


def _start_devices(flags: argparse.Namespace) -> None:
    """Join the other processes. Do this before a user's file is imported, as that may use a device."""
    cluster.join(bool(flags.distributed), flags.coordinator, flags.num_processes, flags.process_id)
    sharding.enable_compilation_cache()


def _given_settings(flags: argparse.Namespace) -> dict[str, list]:
    """Return the list of values of each setting that is on the command line."""
    settings = {}
    for field in FIELDS.values():
        values = getattr(flags, field.name)
        if values is None:
            continue
        if field.name in COLUMN_LISTS:  # all the names together are one value
            values = [tuple(dict.fromkeys(values))]
        elif isinstance(values, bool):
            values = [values]
        elif field.type is bool and not values:  # a switch without a value is on
            values = [True]
        settings[field.name] = values
    return settings


def _note_unused(settings: dict[str, list], configs: list[Config]) -> None:
    for note in narration.unused_values(settings, [draft(config) for config in configs]):
        narration.logger(verbose=True)(f"Note: {note}")
