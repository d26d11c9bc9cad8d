"""The commands that train: `train`, `sweep` and `compare`. They have a flag for each field of `Config`."""

import argparse
import dataclasses
import re
import typing
from collections.abc import Sequence
from typing import Any, Literal

from mpjax import study
from mpjax._metrics import METRICS
from mpjax._runs.records import flag
from mpjax.cli.flags import Parser
from mpjax.errors import InputError
from mpjax.training import Config, narration
from mpjax.training.devices import cluster, sharding
from mpjax.training.run import train_in_folder
from mpjax.training.unused import unused_settings

_METAVARS: dict[Any, str] = {str: "TEXT", int: "N", float: "X"}


def train(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="The run folder. Default: one under runs/.")
    _add_settings(parser, several_values=False)
    flags = parser.read(arguments)
    _start_devices(flags)
    settings = _given_settings(flags)
    config = Config(**{name: values[-1] for name, values in settings.items()})
    _check_settings_apply(settings, [config])
    train_in_folder(config, flags.out, None, verbose=True)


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
    add("--confirm", type=int, default=5, metavar="J", help="Replicates, each tuned afresh. Default: 5.")
    add(
        "--metric",
        nargs="+",
        action="extend",
        choices=list(METRICS),
        help="Each chooses its own winners, and gets its own verdict. Default: nll and accuracy; accuracy "
        "for noisy labels or sets; balanced_accuracy for a long tail.",
    )
    add(
        "--margin",
        type=float,
        metavar="X",
        help="The least difference that counts, with accuracies as fractions. Default: 1%% of the control's "
        "loss or error rate.",
    )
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
    _check_settings_apply(settings, configs)
    return flags, configs


def _add_settings(parser: Parser, *, several_values: bool) -> None:
    """Add a flag for each field of `Config`, grouped by topic, and the flags of distributed training."""
    parser.usage = "%(prog)s [flags]"
    groups = {}
    for field in dataclasses.fields(Config):
        topic, help = field.metadata["topic"], field.metadata["help"]
        if topic not in groups:
            groups[topic] = parser.add_argument_group(topic)
        if field.default:
            help += f" Default: {field.default}."
        groups[topic].add_argument(flag(field.name), help=help, **_flag_options(field, several_values))

    add = parser.add_argument_group("several processes", "Start the same command in each.").add_argument
    add("--distributed", action=argparse.BooleanOptionalAction, help="Join those of SLURM, MPI or a TPU.")
    add("--coordinator", metavar="HOST:PORT", help="Process 0. It listens on all interfaces unless loopback.")
    add("--num-processes", type=int, metavar="N", help="With --coordinator: how many there are.")
    add("--process-id", type=int, metavar="I", help="With --coordinator: this one's number, from 0.")


def _flag_options(field: dataclasses.Field, several_values: bool) -> dict[str, Any]:
    """Return the options of `add_argument` for a setting. A repeated flag collects its values in a list."""
    options = {"action": "extend", "nargs": "*" if several_values else 1}
    if field.name == "features":
        return options | {"nargs": "+", "metavar": "NAME"}
    if field.type is bool and several_values:
        return options | {"type": _boolean, "metavar": "BOOL"}
    if field.type is bool:
        return {"action": argparse.BooleanOptionalAction}
    alternatives = typing.get_args(field.type)
    if typing.get_origin(field.type) is Literal:
        return options | {"choices": alternatives}
    value_type = alternatives[0] if alternatives else field.type  # `int | None` is read as an int
    return options | {"type": value_type, "metavar": _METAVARS[value_type]}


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
    """Join the other processes. Do this before making a `Config`: a user's file may use a device."""
    cluster.join(bool(flags.distributed), flags.coordinator, flags.num_processes, flags.process_id)
    sharding.enable_compilation_cache()


def _given_settings(flags: argparse.Namespace) -> dict[str, list]:
    """Return the list of values of each setting that is on the command line."""
    settings = {}
    for field in dataclasses.fields(Config):
        values = getattr(flags, field.name)
        if values is None:
            continue
        if field.name == "features":  # all the names together are one value
            values = [tuple(dict.fromkeys(values))]
        elif isinstance(values, bool):
            values = [values]
        elif field.type is bool and not values:  # a switch without a value is on
            values = [True]
        settings[field.name] = values
    return settings


def _check_settings_apply(settings: dict[str, list], configs: list[Config]) -> None:
    """Refuse a --dtype that a model would ignore, and print a note for values that no config uses."""
    # A config cannot tell --dtype float32 from the default, under which a user's model keeps its own type.
    if "float32" in settings.get("dtype", ()):
        for config in configs:
            if config.model_default("dtype") != "float32":
                raise InputError(
                    f"--dtype float32 would leave {config.model} as it is; give it the option dtype='float32'"
                )
    log = narration.logger(verbose=True)
    for note in unused_settings(configs, settings):
        log(f"Note: {note}")
