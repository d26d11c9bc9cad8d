"""The `mpjax` command: arguments in, one call out. Each command imports only what it needs."""

import dataclasses
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import jax
import numpy as np
import tyro
from rich.console import Console
from rich.table import Table

import mpjax
from mpjax.cli import flags as _flags
from mpjax.errors import InputError

Arguments = Sequence[str]


@dataclasses.dataclass(frozen=True)
class Hosts:
    """Data parallelism over several processes. Start the same command in each."""

    distributed: bool = False
    """Join the processes that SLURM, Open MPI or a TPU slice has started."""
    coordinator: str | None = None
    """HOST:PORT of process 0, to join processes by hand. Process 0 listens on this address alone."""
    num_processes: int | None = None
    """With --coordinator: how many processes there are."""
    process_id: int | None = None
    """With --coordinator: this one's number, from 0."""

    def join(self) -> None:
        from mpjax.training import devices

        devices.join(self.distributed, self.coordinator, self.num_processes, self.process_id)
        devices.keep_compilations()


def verify(arguments: Arguments) -> None:
    """Compare jax.grad with the closed forms (Eqs. 11 and 19) and with finite differences."""
    _flags.parse(dataclasses.make_dataclass("NoFlags", []), verify, arguments)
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


def train(arguments: Arguments) -> None:
    """Train a CNN. The same command run again resumes."""
    from mpjax.training import Config
    from mpjax.training.run import train_in_folder

    @dataclasses.dataclass(frozen=True)
    class Flags(Hosts):
        out: Path | None = None
        """The run folder; by default one under runs/ that is named after the settings."""

    flags = _flags.parse(_flags.with_settings(Config, Flags), train, arguments)
    config = Config(**_flags.settings(flags, Config))
    flags.join()
    train_in_folder(config, flags.out, None, verbose=True)


def sweep(arguments: Arguments) -> None:
    """Train every combination of the values given, as in --alpha 1 2 4 --seed 0 1. A rerun resumes."""
    from mpjax.training import Config

    @dataclasses.dataclass(frozen=True)
    class Flags(Hosts):
        out: Path | None = None
        """The study folder; by default one under studies/ that is named after the grid."""
        shard: str = "0/1"
        """I/N: train only the Ith of N shares of the runs. Count I from 0 or from 1."""

    flags = _flags.parse(_flags.with_settings(Config, Flags, many=True), sweep, arguments)
    if not (shard := re.fullmatch(r"(\d+)/(\d+)", flags.shard)):
        raise InputError(f"--shard must be I/N, such as 0/4, not {flags.shard!r}")
    settings = _flags.settings(flags, Config)
    # A switch that is given no value is on, as in `train`.
    settings |= {name: settings[name] or True for name in settings if getattr(Config, name) is False}
    configs = mpjax.study.grid(**settings)
    flags.join()
    mpjax.study.sweep(configs, flags.out, shard=(int(shard[1]), int(shard[2])))


def report(arguments: Arguments) -> None:
    """Compare a study's runs, finished or not, in report.md, a CSV and figures."""

    @dataclasses.dataclass
    class Flags:
        study: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="STUDY")]
        """A folder of run folders."""
        out: Path | None = None
        """Where to write; by default the study folder."""

    flags = _flags.parse(Flags, report, arguments)
    print(f"Wrote {mpjax.study.report(flags.study, flags.out)}")


def predict(arguments: Arguments) -> None:
    """Print a run's likeliest classes for image files, with their probabilities."""

    @dataclasses.dataclass
    class Flags:
        run: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
        """The run folder."""
        images: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="IMAGE...")]
        """Image files. They are converted and resized to the run's shape."""
        top: int = 3
        """How many classes to print for each image."""
        readout: Literal["temperature", "paper", "skeleton"] | None = None
        """By default the temperature fitted on validation data, or the paper's where the run has none."""

    flags = _flags.parse(Flags, predict, arguments)
    if not flags.images:
        raise InputError("name at least one image after the run folder")
    if flags.top < 1:
        raise InputError(f"--top must be at least 1, not {flags.top}")
    run = mpjax.training.load_run(flags.run)
    probabilities = run.predict_files(flags.images, readout=flags.readout)
    if run.summary is None:
        print("Note: this run has not finished; using its latest checkpoint", file=sys.stderr)
    if run.temperature is None and flags.readout is None:
        print("Note: no temperature could be fitted for this run; using the paper's readout", file=sys.stderr)
    for path, row in zip(flags.images, probabilities, strict=True):
        likeliest = np.argsort(-row, kind="stable")[: flags.top]
        print(f"{path}: " + ", ".join(f"{run.class_names[index]} {row[index]:.4f}" for index in likeliest))


_COMMANDS = {command.__name__: command for command in (verify, train, predict, sweep, report)}


def main(argv: Arguments | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: mpjax COMMAND [--help]\n")
        print("\n".join(f"  {name:8} {command.__doc__}" for name, command in _COMMANDS.items()))
        return 0
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it raises
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's or a class's name may not be printable
    try:
        if name not in _COMMANDS:
            raise InputError(f"no command {name!r}; the commands are {', '.join(_COMMANDS)}")
        _COMMANDS[name](arguments)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, FloatingPointError, OSError) as error:
        return _fail(str(error))
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        return _fail("out of memory; lower --batch-size, --width or --image-size")
    except KeyboardInterrupt:
        return _fail("interrupted; the same command resumes", status=130)
    return 0


def _fail(cause: str, status: int = 1) -> int:
    print(f"mpjax: {' '.join(cause.splitlines())}", file=sys.stderr)
    return status
