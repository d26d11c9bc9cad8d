"""Trials: the scores of `train`, from few programs, one after another or side by side."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from mpjax import data
from mpjax.training import assembly, trials
from mpjax.training.resolve import resolve
from mpjax.training.trials import Runner, Trial
from tests.processes import output_of
from tests.training import own, small

pytestmark = pytest.mark.slow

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


def as_trials(changes, folder, dataset=small.DATA):
    configs = [small.config(**each) for each in changes]
    problems = {(config.split_seed, config.fold): small.problem_of(config, dataset) for config in configs}
    made = []
    for index, config in enumerate(configs):
        problem = problems[config.split_seed, config.fold]
        made.append(Trial(str(index), resolve(config, problem), problem, folder / f"{index}.msgpack"))
    return made


def signatures(trials):
    return {assembly.build_task(trial.recipe, trial.problem).signature for trial in trials}


def without_logits(outcome):
    return {name: value for name, value in outcome.items() if name != "calibrated"}


def assert_same_rows(got, wanted, rel):
    for row, other in zip(sorted(got, key=lambda row: row["trial"]), wanted, strict=True):
        close = {name: pytest.approx(x, rel, rel) for name, x in other.items() if isinstance(x, float)}
        assert without_logits(row) == without_logits(other) | close


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return as_trials(NUMBERS, tmp_path_factory.mktemp("trials"))


@pytest.fixture(scope="module")
def rows(numbers):
    return list(Runner().run(numbers))


def test_a_trial_has_the_scores_of_train(rows, tmp_path):
    run = small.trained(tmp_path, **NUMBERS[1])
    for name in ("nll", "accuracy", "ece"):
        for readout, splits in run.summary["readouts"].items():
            assert rows[1][f"test_{name}_{readout}"] == pytest.approx(splits["test"][name], rel=1e-4)
    logits, labels = rows[1]["calibrated"]["test"]
    np.testing.assert_allclose(softmax(logits, axis=1), run.predict(small.DATA.test.inputs), atol=1e-4)
    np.testing.assert_array_equal(labels, small.DATA.test.labels)
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged"]


def test_all_a_methods_numbers_share_one_program(numbers, tmp_path):
    equal = [{"objective": own.poly}, {"objective": functools.partial(own.poly, epsilon=1)}]
    _, with_option = as_trials(equal, tmp_path)
    assert assembly.build_task(*with_option[1:3]).objective.function.keywords == {"epsilon": 1}
    assert len(signatures(numbers)) == 1
    spellings = [{"alpha": 1}, {"alpha": 3}, {"objective": "likelihood", "weight_decay": 0.1}]
    assert len(signatures(as_trials(spellings, tmp_path))) == 1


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
    loss = small.task(objective=given).objective.function
    logits, labels = jnp.array([[50.0, 0, 1], [1, 2, 3]]), jnp.array([0, 1])
    assert loss.keywords == {"weight": 2}
    got = jax.jit(lambda loss: jax.grad(lambda z: loss(z, labels).sum())(logits))(loss)
    np.testing.assert_allclose(got, jax.grad(lambda z: given(z, labels).sum())(logits), rtol=1e-5, atol=1e-7)


def test_side_by_side_they_have_the_same_scores_in_whatever_memory_there_is(numbers, rows, monkeypatch):
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    usual, tried = Runner._train, []

    def cramped(runner, group, slots):
        tried.append(slots)
        if slots > 2 * jax.device_count():
            raise MemoryError
        return usual(runner, group, slots)

    monkeypatch.setattr(Runner, "_train", cramped)
    got = list(Runner().run([*numbers, numbers[0]._replace(key="3")]))
    assert_same_rows(got, [*rows, rows[0] | {"trial": "3"}], 1e-4)
    assert jax.device_count() > 1 or tried == [4, 2, 2]


def test_side_by_side_over_several_devices(rows, tmp_path):
    program = f"""
import json, pathlib
from tests.training.test_trials import *
outcomes = Runner().run(as_trials(NUMBERS, pathlib.Path({str(tmp_path)!r})))
print(json.dumps(list(map(without_logits, outcomes))))
"""
    printed = output_of(program, devices=2).splitlines()[-1]
    assert_same_rows(json.loads(printed), rows, 1e-4)


def assert_side_by_side_changes_nothing(changes, folder, dataset, monkeypatch):
    made = as_trials(changes, folder, dataset)
    in_turn = list(Runner().run(made))
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    assert_same_rows(list(Runner().run(made)), in_turn, 1e-4)
    assert {row["status"] for row in in_turn} == {"finished"}


def test_each_replicate_encodes_the_one_copy_of_a_table_its_own_way(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(3, 150))
    frame = pd.DataFrame(
        {
            "far from zero": 1e9 + numbers[0],
            "with gaps": np.where(rng.random(150) < 0.2, np.nan, numbers[1]),
            "word": rng.choice(["red", "green", "blue", None], 150),
            "with outliers": np.where(np.arange(150) % 50 == 0, 1e30, numbers[2]),
            "nearly constant": np.eye(150)[7] * 3.5,
            "label": (numbers.sum(0) > 0).astype(int),
        }
    )
    folds = [{"fold": fold, "label_noise": 0.1} for fold in range(5)]
    assert_side_by_side_changes_nothing(folds, tmp_path, data.load(frame), monkeypatch)


def test_convolutional_trials_have_the_same_scores_in_their_slots(tmp_path, monkeypatch):
    changes = [{"model": "vanilla", "width": 2, "epochs": 1, "split_seed": seed} for seed in range(2)]
    assert_side_by_side_changes_nothing(changes, tmp_path, small.DATA, monkeypatch)


def by_way_of_numpy(logits, labels):
    return jax.pure_callback(np.abs, jax.ShapeDtypeStruct((), "float32"), -1.0 - labels[0]) * own.poly(
        logits, labels
    )


def test_an_objective_that_fails_under_vmap_goes_one_a_device(tmp_path, monkeypatch):
    changes = [{"objective": by_way_of_numpy, "seed": seed} for seed in range(2)]
    assert_side_by_side_changes_nothing(changes, tmp_path, small.DATA, monkeypatch)


def test_tables_of_other_columns_share_no_pool(tmp_path, monkeypatch):
    rng, made = np.random.default_rng(0), []
    for first in (rng.normal(50, 1, 90), rng.choice(["red", "green"], 90)):
        frame = pd.DataFrame({"a": first, "b": rng.normal(size=90), "label": np.arange(90) % 3})
        made += [x._replace(key=str(len(made))) for x in as_trials([{}], tmp_path, data.load(frame))]
    in_turn = list(Runner().run(made))
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    assert_same_rows(Runner().run(made), in_turn, 1e-4)


def test_trials_that_would_leave_slots_empty_wait_for_others_but_never_for_none(numbers, monkeypatch):
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    monkeypatch.setattr(Runner, "_train", lambda _, launch, size: [{"status": x.key} for x, _ in launch])
    runner = Runner()
    assert [row["status"] for row in runner.run(numbers, may_wait=True)] == ["0", "1"]
    assert [row["status"] for row in runner.run(numbers[2:], may_wait=True)] == ["2"]
    assert [row["status"] for row in runner.run(numbers)] == ["0", "1", "2"]


def test_the_replicates_of_a_table_with_copies_share_one_program(tmp_path):
    rng = np.random.default_rng(0)
    chosen = rng.integers(300, size=300)
    dataset = data.from_arrays(rng.normal(size=(300, 4))[chosen], chosen % 3)
    assert len(signatures(as_trials([{"split_seed": seed} for seed in range(5)], tmp_path, dataset))) == 1


def test_the_folds_of_a_table_share_one_program(tmp_path):
    dataset = data.from_arrays(np.random.default_rng(0).normal(size=(303, 4)), np.arange(303) % 3)
    folds = as_trials([{"fold": fold} for fold in range(5)], tmp_path, dataset)
    assert len({trial.problem.fingerprint for trial in folds}) == 5 and len(signatures(folds)) == 1
