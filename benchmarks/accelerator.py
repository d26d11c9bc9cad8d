"""Prove an accelerator: `verify`, the tests that depend on the device, benchmarks and the CIFAR-10 recipe.

Each stage has a process of its own, and this one touches no device, since a TPU serves one process at a time.
A stage that fails does not stop the rest. `make accelerator` runs this.
"""

import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import tyro

ROOT = Path(__file__).resolve().parent.parent
PROBE = "import jax; d = jax.devices(); print(d[0].platform, len(d), 'x', d[0].device_kind)"
TESTS = (
    "tests/test_losses.py tests/test_bounds.py tests/test_fusion.py tests/test_hidden.py "
    "tests/training/test_parts.py tests/training/test_fit.py tests/training/test_run.py "
    "tests/training/test_trials.py"
)
# Python's arguments for each stage, and what the miniature adds to them. It leaves out a stage that has None.
STAGES = {
    "Gradients": ("-m mpjax verify", ""),
    "Tests": (f"-m pytest -q --tb=line --dist loadfile -n {{workers}} {TESTS}", "-n 0 -k test_pooling"),
    "The loss": ("benchmarks/loss.py", None),
    "The mathematics": ("benchmarks/functions.py --only log_intersection skeleton --shapes 1000 1000", None),
    "The host": ("benchmarks/host.py", "--depth 0 --steps 10 --rounds 1"),
    "Beside Flax and PyTorch": ("benchmarks/training.py --dtype bfloat16 --rounds 3", None),
    "Trials side by side": ("benchmarks/trials.py --rounds 3", None),
    "The recipe": ("benchmarks/recipe.py --data {data}", "--width 1 --epochs 2 --seeds 1"),
}


def run(arguments: list[str]) -> tuple[bool, str]:
    """Whether Python succeeded, and what it printed, with the end of its errors if it failed."""
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, encoding="utf-8")
    errors = done.stderr.splitlines(keepends=True)[-20:] if done.returncode else []
    return not done.returncode, "".join([done.stdout, *errors]).strip()


def main(data: str = "cifar10", out: Path | None = None, miniature: bool = False) -> None:
    """Run the stages, and write their results to one file.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        out: the results file; by default one in benchmarks/results that is named after the hardware.
        miniature: a short form that checks this script, and runs on a CPU too.
    """
    found, answer = run(["-c", PROBE])
    platform, _, hardware = answer.partition(" ")
    if not found or (platform == "cpu" and not miniature):
        sys.exit(f"JAX finds no accelerator; install the extra cuda, cuda12 or tpu. It answers: {answer}")
    name = re.sub(r"\W+", "-", hardware.lower()) + "-miniature" * miniature
    out = out or ROOT / "benchmarks" / "results" / f"{name}.md"
    out.parent.mkdir(parents=True, exist_ok=True)
    source = shlex.quote(str(Path(data).resolve()) if Path(data).exists() else data)
    lines, failed = [f"# {hardware}" + ", in miniature" * miniature, f"The data is {Path(data).name}."], []
    for stage, (command, smaller) in STAGES.items():
        if miniature and smaller is None:
            lines.append(f"## {stage}: not run")
        else:
            command = command.format(data=source, workers=4 if platform == "gpu" else 0)
            start = time.perf_counter()
            passed, printed = run(shlex.split(f"{command} {smaller if miniature else ''}"))
            failed += [] if passed else [stage]
            seconds = time.perf_counter() - start
            body = printed if passed and "|---" in printed else f"```\n{printed}\n```"
            lines.append(f"## {stage}: {'done' if passed else 'failed'} in {seconds:.0f} s\n\n{body}")
        print(lines[-1], end="\n\n", flush=True)
        out.write_text("\n\n".join(lines) + "\n", encoding="utf-8")
    print(f"The results are in {out}.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
