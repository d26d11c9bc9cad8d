"""What can be checked of a GPU and a TPU without one."""

import re

import jax
import numpy as np
import pytest

from mpjax import data
from mpjax.training import Config, assembly, devices
from tests import tiny

pytestmark = pytest.mark.slow


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    return tiny.scripts("benchmarks", monkeypatch)("accelerator")


@pytest.mark.parametrize(("platform", "backend"), [("cuda", "gpu"), ("tpu", "tpu")])
@pytest.mark.parametrize(("model", "convolutions"), [("vanilla", 6), ("resnet9", 8)])
def test_the_step_lowers_without_the_cpus_tricks(monkeypatch, platform, backend, model, convolutions):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(devices, "compiled", devices.compiled.__wrapped__)  # share no trace with other tests
    config = Config(model=model, width=8, dtype="bfloat16", augment=True, cutout=8, hidden_weight=0.1)
    images = np.zeros((128, 32, 32, 3), np.uint8)
    trainer = assembly.build_trainer(config, data.from_arrays(images, np.arange(128) % 10))
    leaves = jax.tree.leaves((trainer.state, np.zeros(3, np.float32), np.int32(0)))
    export = jax.export.export(trainer._step, platforms=[platform])
    program = export(leaves, trainer._fixed, np.zeros((1, 128), np.int32)).mlir_module()
    # Each layer has one forwards and two backwards, but the images need no gradient.
    assert program.count("stablehlo.convolution") == 3 * convolutions - 1
    assert not re.search(r"[<x]f64>", program)


def test_the_miniature(accelerator, tmp_path):
    images, labels = np.tile(tiny.stripes(12)[0], (1, 2, 2, 1)), np.arange(12) % 3
    np.savez(tmp_path / "a b.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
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
