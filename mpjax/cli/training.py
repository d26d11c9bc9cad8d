"""The commands that train: `train`, `sweep` and `compare`."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from mpjax import study
from mpjax._metrics import METRICS
from mpjax._runs.records import flag
from mpjax.cli.flags import Parser
from mpjax.errors import InputError
from mpjax.training import Config, devices, narration
from mpjax.training.run import train_in_folder


def train(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_out("The run folder; by default one under runs/ that is named after the settings.")
    flags, typed = _read(parser, arguments, many=False)
    config = Config(**{name: values[-1] for name, values in typed.items()})
    _begin(typed, [config])
    train_in_folder(config, flags.out, None, verbose=True)


def sweep(parser: Parser, arguments: Sequence[str]) -> None:
    flags, configs, shard = _read_study(parser, arguments)
    study.sweep(configs, flags.out, shard=shard)


def compare(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument(
        "--controls",
        "--control",
        nargs="+",
        action="extend",
        metavar="CONTROL",
        help="In place of cross-entropy, L2, label-smoothing, dropout and the baselines of uncertain labels: "
        "a method's name, SETTING=X,Y or an objective.",
    )
    add = parser.add_argument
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
    flags, configs, shard = _read_study(parser, arguments)
    study.compare(
        configs,
        flags.out,
        controls=flags.controls,
        confirm=flags.confirm,
        metrics=flags.metric,
        margin=flags.margin,
        trials=flags.trials,
        validation_fraction=configs[0].validation_fraction if flags.validation_fraction else None,
        shard=shard,
    )


def _read(
    parser: Parser, arguments: Sequence[str], *, many: bool
) -> tuple[argparse.Namespace, dict[str, list]]:
    parser.add_settings(Config, many=many)
    parser.add_hosts()
    flags = parser.read(arguments)
    # Before any config is made: that imports the user's files, which may use a device.
    devices.join(bool(flags.distributed), flags.coordinator, flags.num_processes, flags.process_id)
    devices.keep_compilations()
    given = {field.name: getattr(flags, field.name) for field in dataclasses.fields(Config)}
    typed = {name: values for name, values in given.items() if values is not None}
    if flags.features:
        typed["features"] = [tuple(dict.fromkeys(flags.features))]
    # A switch that is given no value is on.
    return flags, {
        name: [True] if not values and getattr(Config, name) is False else values
        for name, values in typed.items()
    }


def _read_study(
    parser: Parser, arguments: Sequence[str]
) -> tuple[argparse.Namespace, list[Config], tuple[int, int]]:
    parser.add_out("The study folder; by default one under studies/ that is named after the grid.")
    parser.add_argument(
        "--shard", default="0/1", metavar="I/N", help="Train the Ith of N shares; count from 0 or 1."
    )
    flags, typed = _read(parser, arguments, many=True)
    if not (shard := re.fullmatch(r"(\d+)/(\d+)", flags.shard)):
        raise InputError(f"--shard must be I/N, such as 0/4, not {flags.shard!r}")
    configs = study.grid(**typed)
    _begin(typed, configs)
    return flags, configs, (int(shard[1]), int(shard[2]))


def _begin(typed: dict[str, list], configs: list[Config]) -> None:
    # A config cannot tell a typed float32 from none, and then a user's model keeps its own.
    for config in configs if Config.dtype in typed.get("dtype", ()) else ():
        if config.model_default("dtype") != Config.dtype:
            raise InputError(
                f"--dtype float32 would leave {config.model} as it is; give it the option dtype='float32'"
            )
    log = narration.logger(True)
    for name, values in typed.items():
        used = {getattr(config, name) for config in configs}
        if idle := [str(each) for each in values if each is not None and _as_used(name, each) not in used]:
            log(f"Note: {flag(name)} {' '.join(idle)} has no effect beside the other flags")


def _as_used(name: str, value: Any) -> Any:
    return getattr(Config(**{name: value}), name) if name in ("objective", "model") else value
