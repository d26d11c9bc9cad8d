"""What can be checked of a GPU and a TPU without one."""

import re

import jax
import numpy as np
import pytest

from mpjax import data
from mpjax.training import Config, assembly, stepper
from mpjax.training.problem import Problem
from tests import tiny

pytestmark = pytest.mark.slow


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    return tiny.scripts("benchmarks", monkeypatch)("accelerator")


@pytest.mark.parametrize(("platform", "backend"), [("cuda", "gpu"), ("tpu", "tpu")])
@pytest.mark.parametrize(
    ("model", "convolutions", "lanes"),
    [("vanilla", 6, 0), ("resnet9", 8, 0), ("vanilla", 6, 3), ("mlp", 0, 3)],
)
def test_the_step_lowers_without_the_cpus_tricks(monkeypatch, platform, backend, model, convolutions, lanes):
    """With `lanes`, that many trials go side by side."""
    config = Config(
        model=model, width=8, batch_size=128, dtype="bfloat16", augment=True, cutout=8, hidden_weight=0.1
    )
    images = np.random.default_rng(0).integers(256, size=(256, 32, 32, 3), dtype=np.uint8)
    job = assembly.build_job(config, Problem(data.from_arrays(images, np.arange(256) % 10)))
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(stepper, "_program", stepper._program.__wrapped__)  # share no trace with other tests
    steps = stepper.Stepper([job] * max(lanes, 1), side_by_side=lanes > 0)
    order = np.stack([job.order(0)] * lanes) if lanes else job.order(0)
    export = jax.export.export(steps._program.run, platforms=[platform])
    program = export(steps._leaves, steps._fixed, steps._examples, order).mlir_module()
    # Each layer has one forwards and two backwards, but the images need no gradient.
    assert program.count("stablehlo.convolution") == max(0, 3 * convolutions - 1)
    assert steps.length == (1 if convolutions else 2)
    assert not re.search(r"[<x]f64>", program)


def test_the_miniature(accelerator, tmp_path):
    images, labels = np.tile(tiny.stripes(12)[0], (1, 2, 2, 1)), np.arange(12) % 3
    np.savez(tmp_path / "a b.npz", x_train=images, y_train=labels, x_test=images[:, ::-1], y_test=labels)
    accelerator.main(str(tmp_path / "a b.npz"), tmp_path / "results.md", miniature=True)
    results = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert results.startswith("# 1 x cpu") and str(tmp_path) not in results
    assert all(part in results for part in ("gradients agree", "1 passed", "| Bare step |", "| 0 | "))


def test_a_cpu_is_refused_and_a_failed_stage_fails_the_whole(accelerator, monkeypatch, tmp_path):
    monkeypatch.setattr(accelerator, "PROBE", "print('cpu 1 x cpu')")
    monkeypatch.setattr(accelerator, "STAGES", {"First": ("-c 1/0", ""), "Second": ("-c 0", "")})
    with pytest.raises(SystemExit, match="no accelerator"):
        accelerator.main(out=tmp_path / "results.md")
    with pytest.raises(SystemExit, match=r"Failed: First$"):
        accelerator.main(out=tmp_path / "results.md", miniature=True)
    assert re.search(r"(?s)First: failed.*ZeroDivision.*Second: done", (tmp_path / "results.md").read_text())
