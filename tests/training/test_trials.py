"""Trials: the scores of `train`, from few programs, one after another or side by side."""

import dataclasses
import functools
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mpjax import data
from mpjax.training import Config, assembly, stepper, train, trials
from mpjax.training.parts.context import Sizes
from mpjax.training.problem import split_data
from mpjax.training.trials import Runner, Trial
from tests import tiny
from tests.training import own

pytestmark = pytest.mark.slow

DATA = data.from_arrays(*tiny.stripes(132))
BASE = Config(model="mlp(depth=1)", width=8, epochs=3, batch_size=16, validation_fraction=0.25)
NUMBERS = [
    {
        "seed": seed,
        "split_seed": seed % 2,
        "learning_rate": rate,
        "weight_decay": seed / 100,
        "dropout": dropout,
    }
    | {"objective": functools.partial(own.poly, epsilon=epsilon), "hidden_weight": rate / 2, "augment": True}
    for seed, (rate, dropout, epsilon) in enumerate([(0.03, 0.1, 2), (0.1, 0.3, 0.5), (1e30, 0.2, 1)])
]


def as_trials(changes):
    configs = [dataclasses.replace(BASE, **each) for each in changes]
    problems = {config.split_seed: split_data(config, DATA) for config in configs}
    return [Trial(str(index), config, problems[config.split_seed]) for index, config in enumerate(configs)]


def assert_same_rows(got, wanted, rel):
    for row, other in zip(sorted(got, key=lambda row: row["trial"]), wanted, strict=True):
        close = {name: pytest.approx(x, rel, rel) for name, x in other.items() if isinstance(x, float)}
        assert row == other | close


@pytest.fixture(scope="module")
def rows():
    return list(Runner().run(as_trials(NUMBERS)))


def test_a_trial_has_the_scores_of_train(rows, tmp_path):
    run = train(dataclasses.replace(BASE, **NUMBERS[1]), tmp_path, dataset=DATA, verbose=False)
    for name in ("nll", "accuracy", "ece"):
        for readout, splits in run.summary["readouts"].items():
            assert rows[1][f"test_{name}_{readout}"] == pytest.approx(splits["test"][name], rel=1e-4)
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged"]


def test_all_a_methods_numbers_share_one_program():
    for objective in (own.poly, functools.partial(own.poly, epsilon=1)):  # equal, but only one has an option
        loss = assembly.build_loss(Config(objective=objective), None, Sizes(7, 3))
    assert loss.keywords == {"epsilon": 1}
    jobs = [assembly.build_job(trial.config, trial.problem) for trial in as_trials(NUMBERS)]
    assert len({stepper.Stepper([job])._program for job in jobs}) == 1
    spellings = as_trials([{"alpha": 1}, {"alpha": 3}, {"objective": "likelihood", "weight_decay": 0.1}])
    assert len({assembly.build_job(trial.config, trial.problem).signature for trial in spellings}) == 1


def branching(logits, labels, weight, option):
    return own.poly(logits, labels, weight) if option else own.poly(logits, labels, -weight)


def sizing(logits, labels, weight, option):
    return weight * jax.lax.top_k(logits, option)[0].sum(-1)


def inspecting(logits, labels, weight, option):
    return weight * logits[:, 0] if isinstance(option, int) else logits[:, 1]


def precise(logits, labels, weight, option):
    return own.poly(logits, labels, weight) / (1 - option) * 1e-7


def powering(logits, labels, weight, option):
    return weight * (1 - jnp.exp(-own.poly(logits, labels, 0))) ** option + logits[:, 0]


@pytest.mark.parametrize(
    ("function", "option"), [(branching, 0), (sizing, 2), (inspecting, 1), (precise, 1 - 1e-7), (powering, 0)]
)
def test_an_option_that_tracing_would_change_is_left_as_it_is(function, option):
    given = functools.partial(function, weight=2, option=option)
    loss = assembly.build_loss(Config(objective=given), None, Sizes(16, 3))
    logits, labels = jnp.array([[50.0, 0, 1], [1, 2, 3]]), jnp.array([0, 1])
    assert loss.keywords == {"weight": 2}
    got = jax.jit(lambda loss: jax.grad(lambda z: loss(z, labels).sum())(logits))(loss)
    np.testing.assert_allclose(got, jax.grad(lambda z: given(z, labels).sum())(logits), rtol=1e-5, atol=1e-7)


def test_side_by_side_they_have_the_same_scores_in_whatever_memory_there_is(rows, monkeypatch):
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    usual, tried = Runner._train, []

    def cramped(runner, group, slots):
        tried.append(slots)
        if slots > 2 * jax.device_count():
            raise MemoryError
        return usual(runner, group, slots)

    monkeypatch.setattr(Runner, "_train", cramped)
    got = list(Runner().run(as_trials([*NUMBERS, NUMBERS[0]])))
    assert_same_rows(got, [*rows, rows[0] | {"trial": "3"}], 1e-4)
    assert jax.device_count() > 1 or tried == [8, 4, 2, 2]


def test_side_by_side_over_several_devices(rows):
    program = """
import json, jax
jax.config.update("jax_platforms", "cpu"), jax.config.update("jax_num_cpu_devices", 2)
from tests.training.test_trials import *
trials.side_by_side = lambda: True
print(json.dumps(list(Runner().run(as_trials(NUMBERS)))))
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    ).stdout
    assert_same_rows(json.loads(printed), rows, 1e-4)


@pytest.mark.parametrize("together", [False, True])
def test_a_long_trial_resumes_in_the_middle_of_an_epoch(tmp_path, monkeypatch, together):
    monkeypatch.setattr(trials, "side_by_side", lambda: together)
    monkeypatch.setattr(stepper, "_MOST_STEPS", 2)
    (trial,) = as_trials([{"dropout": 0.1, "epochs": 5, "dtype": "bfloat16"}])
    whole, advance, steps = list(Runner(tmp_path).run([trial])), stepper.Stepper.advance, []
    assert not any(tmp_path.iterdir())

    def dying(self):
        steps.append(self.steps_done)
        if len(steps) == 4:
            raise KeyboardInterrupt
        advance(self)

    monkeypatch.setattr(trials, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(stepper.Stepper, "advance", dying)
    with pytest.raises(KeyboardInterrupt):
        list(Runner(tmp_path).run([trial]))
    resumed, _ = Runner(tmp_path).run([trial, trial._replace(key="never begun")])
    assert_same_rows([resumed], whole, 1e-4)
    assert steps[3] == steps[4] and steps[3] % (trial.problem.sizes["train"] // 16)


def test_the_replicates_of_a_table_with_copies_share_one_program():
    rng = np.random.default_rng(0)
    chosen = rng.integers(300, size=300)
    dataset = data.from_arrays(rng.normal(size=(300, 4))[chosen], chosen % 3)
    problems = [split_data(dataclasses.replace(BASE, split_seed=seed), dataset) for seed in range(5)]
    assert len({assembly.build_job(BASE, problem).signature for problem in problems}) == 1
