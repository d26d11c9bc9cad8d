"""Test and time an accelerator, in stages. `make accelerator` runs this.

What a stage prints is appended to the results file at once, so a job that is cut off keeps what it measured.
Each stage has a process of its own, and this one touches no device, since a TPU serves one process at a time.
A stage that fails does not stop the rest.
"""

import argparse
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
DEVICE_TESTS = (
    "tests/test_losses.py",
    "tests/test_bounds.py",
    "tests/test_fusion.py",
    "tests/test_hidden.py",
    "tests/training/test_parts.py",
    "tests/training/test_fit.py",
    "tests/training/test_run.py",
    "tests/training/test_trials.py",
)
DESCRIBE_DEVICES = """
import jax
print(jax.default_backend())
print(jax.device_count(), "x", jax.devices()[0].device_kind)
"""


class Stage(NamedTuple):
    command: str  # Python's arguments
    full: str = ""  # further arguments at full size
    miniature: str = ""  # further arguments in miniature
    needs: tuple[str, ...] = ()  # modules that mpjax itself does not depend on


# The measurements that matter most come first, in case the job is cut off.
STAGES = {
    "recipe": Stage("benchmarks/recipe.py", miniature="--width 1 --epochs 2 --seeds 2 --train-size 64"),
    "trials": Stage(
        "benchmarks/trials.py",
        full="--rounds 3 --cnn-images 20000 --cnn-trials 16 --whole",
        miniature="--rounds 1 --count 2 --cnn-images 40",
    ),
    "verify": Stage("-m mpjax verify"),
    "training": Stage(
        "benchmarks/training.py", full="--dtype bfloat16 --rounds 3", miniature="--rounds 1 --steps 1"
    ),
    "loss": Stage("benchmarks/loss.py", miniature="--shapes 200x100 --growth-from 20x10"),
    "functions": Stage(
        "benchmarks/functions.py --only log_intersection skeleton",
        full="--shapes 1000x1000",
        miniature="--shapes 40x30",
    ),
    "host": Stage("benchmarks/host.py", miniature="--depth 0 --steps 10 --rounds 1"),
    "tests": Stage(
        "-m pytest -q --tb=line",
        full=" ".join(DEVICE_TESTS),
        miniature="tests/test_fusion.py",
        needs=("pytest", "chex", "hypothesis", "mpmath"),
    ),
}


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def find_devices() -> tuple[str, str]:
    """Return JAX's backend, and the number and kind of its devices."""
    probe = subprocess.run([sys.executable, "-c", DESCRIBE_DEVICES], stdout=subprocess.PIPE, text=True)
    if probe.returncode != 0:
        sys.exit(
            f"JAX does not start under {sys.executable}. To choose another Python, give make PYTHON=PATH."
        )
    backend, hardware = probe.stdout.splitlines()[-2:]
    return backend, hardware


def stage_arguments(name: str, data: str, backend: str, miniature: bool) -> list[str]:
    stage = STAGES[name]
    size = stage.miniature if miniature else stage.full
    arguments = [*stage.command.split(), *size.split()]
    if name == "recipe":
        arguments += ["--data", data]
    if name == "tests" and backend == "gpu" and is_installed("xdist"):
        arguments += ["-p", "xdist", "-n", "4", "--dist", "loadfile"]
    return arguments


def stage_environment() -> dict[str, str]:
    search_path = [str(ROOT)]  # so that this checkout is measured, whether or not an mpjax is installed
    if os.environ.get("PYTHONPATH"):
        search_path += [str(Path(each).resolve()) for each in os.environ["PYTHONPATH"].split(os.pathsep)]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8",
        # A shared environment has other projects' plugins, whose warnings would be errors here.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def record(output: bytes, results: BinaryIO) -> None:
    """Write to the results file, and then to the screen."""
    for stream in (results, sys.stdout.buffer):
        stream.write(output)
        stream.flush()


def record_line(text: str, results: BinaryIO) -> None:
    record(f"\n{text}\n".encode(), results)


def run_python(arguments: list[str], results: BinaryIO) -> bool:
    """Run Python, record its output and errors as they come, and return whether it succeeded."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=stage_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        try:
            for output in iter(process.stdout.read1, b""):  # not by lines: pytest's dots have no newlines
                record(output, results)
            return process.wait() == 0
        finally:
            process.kill()  # frees the device, if this process was interrupted


def run_stages(arguments_by_stage: dict[str, list[str]], results: BinaryIO) -> list[str]:
    """Run the stages in turn, and return the names of those that failed."""
    failed = []
    for name, arguments in arguments_by_stage.items():
        record_line(f"## {name}\n", results)
        missing = [module for module in STAGES[name].needs if not is_installed(module)]
        if missing:
            record_line(f"{name}: not run. It needs {', '.join(missing)}, from the extra `test`.", results)
            continue
        start = time.perf_counter()
        succeeded = run_python(arguments, results)
        status = "done" if succeeded else "failed"
        record_line(f"{name}: {status} after {time.perf_counter() - start:.0f} s.", results)
        os.fsync(results.fileno())  # a node may be switched off
        if not succeeded:
            failed.append(name)
    return failed


def open_results(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("ab")
    except OSError as error:
        sys.exit(f"Cannot keep the results in {path} ({error.strerror}); choose another --out.")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stages",
        nargs="+",
        choices=STAGES,
        default=list(STAGES),
        metavar="STAGE",
        help=f"the stages to run, in order; by default {' '.join(STAGES)}",
    )
    parser.add_argument(
        "--data",
        default="random",
        help="for the recipe: the path of a copy of CIFAR-10; or cifar10, which is downloaded unless it is "
        "in the cache; or by default random, which measures the time alone",
    )
    parser.add_argument(
        "--out",
        type=Path,
        help="the results file; by default in benchmarks/results, named after the hardware",
    )
    parser.add_argument(
        "--miniature", action="store_true", help="run at a tiny size, to check the set-up; a CPU will do"
    )
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    backend, hardware = find_devices()
    if options.miniature:
        hardware += ", in miniature"
    elif backend == "cpu":
        sys.exit("JAX finds no accelerator; install the extra cuda, cuda12 or tpu, or give --miniature.")
    data = options.data
    if data not in ("random", "cifar10"):
        data = str(Path(data).expanduser().resolve())  # the stages run in another folder
    arguments = {name: stage_arguments(name, data, backend, options.miniature) for name in options.stages}
    out = options.out or ROOT / "benchmarks" / "results" / (re.sub(r"\W+", "-", hardware.lower()) + ".txt")
    with open_results(out) as results:
        print(f"The results go to {out}.", flush=True)
        record_line(f"# {hardware}: {time.strftime('%Y-%m-%d %H:%M')}", results)
        try:
            failed = run_stages(arguments, results)
        except KeyboardInterrupt:
            record_line("Stopped before this stage ended.", results)
            sys.exit(f"What was measured is in {out}. --stages runs the rest.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's time limit acts as Ctrl-C does
    main()
