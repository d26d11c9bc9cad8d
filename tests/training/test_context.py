"""Objectives that ask for more than logits and labels, or have state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from mpjax._runs import checkpoints
from mpjax.errors import InputError, is_from_users_code
from mpjax.nn import Hidden
from mpjax.training import Config, build_model, fit, trials
from mpjax.training.devices import cpu
from tests import tiny
from tests.training import own, small
from tests.training.test_trials import as_trials, assert_same_rows, signatures

pytestmark = pytest.mark.slow

REMEMBERING = [
    {"objective": functools.partial(own.Remembering, weight=weight), "seed": seed, "split_seed": seed}
    for seed, weight in enumerate([1, 2.5])
]


class Recording(nnx.Module):
    def __init__(self):
        self.calls, self.pulled = nnx.Variable(jnp.int32(0)), nnx.Param(jnp.zeros(()))
        shapes = {"class_counts": (3,), "progress": (), "epoch": (), "indices": (4,), "features": (4, 2)}
        self.seen = nnx.Dict({name: nnx.Variable(jnp.zeros((6, *x))) for name, x in shapes.items()})
        self.draws = nnx.Variable(jnp.zeros(6))

    def __call__(self, logits, labels, class_counts, progress, epoch, *, indices, features, key):
        given = locals()
        for name in self.seen:
            self.seen[name][self.calls[...]] = given[name]
        self.draws[self.calls[...]] = jax.random.uniform(key)
        self.calls[...] += 1
        return own.poly(logits, labels) + self.pulled[...]


def test_each_name_gets_what_it_means_and_fit_trains_a_module_in_place():
    inputs, labels = np.arange(18.0).reshape(9, 1, 2), np.array([0, 0, 0, 0, 0, 1, 1, 1, 2])
    model = nnx.Sequential(Hidden(), lambda x: x[:, 0] / 18, nnx.Linear(2, 3, rngs=nnx.Rngs(0)))
    fit(model, inputs, labels, loss=(loss := Recording()), optimizer=optax.sgd(0.5), epochs=3, batch_size=4)
    seen = {name: np.asarray(variable[...]) for name, variable in loss.seen.items()}
    assert seen["class_counts"].tolist() == [[5, 3, 1]] * 6 and seen["epoch"].tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_allclose(seen["progress"], np.arange(6) / 6, rtol=1e-6)
    np.testing.assert_array_equal(seen["features"], inputs[seen["indices"].astype(int), 0])
    assert len(set(loss.draws[...].tolist())) == 6 and loss.pulled[...] == pytest.approx(-6 * 0.5)


def scaled(logits, labels, epoch, *, progress=7.0):
    return epoch * progress * own.poly(logits, labels)


def test_a_value_that_is_given_is_kept_and_what_asks_nothing_has_no_context():
    def asked(objective):
        built = small.task(objective=objective).objective
        return None if built.run is None else built.asks_for

    assert asked(scaled) == ("progress", "epoch")
    assert asked(functools.partial(scaled, epoch=2)) == ("progress",)
    assert asked(own.poly) is None and asked(lambda features, key: own.poly(features, key)) is None


def test_a_modules_numbers_share_one_program_and_it_goes_side_by_side(monkeypatch, tmp_path):
    both = as_trials(REMEMBERING, tmp_path)
    assert len(signatures(both)) == 1
    rows = list(trials.Runner().run(both))
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    assert_same_rows(trials.Runner().run(both), rows, 1e-4)
    assert {row["status"] for row in rows} == {"finished"}


class Branching(nnx.Module):
    def __init__(self, weight, top):
        self.weight, self.top = weight, top

    def __call__(self, logits, labels):
        return self.weight * jax.lax.top_k(logits, self.top)[0].sum(-1)


def test_a_modules_option_that_cannot_be_traced_is_left_as_it_is():
    task = small.task(objective=functools.partial(Branching, weight=3, top=2))
    assert jax.tree.leaves(task.objective_start) == [3]
    assert task.objective.module(task.objective_start)(jnp.array([[1.0, 2, 4]]), None) == 18


def test_a_module_resumes_exactly(tmp_path):
    whole = small.trained(tmp_path / "whole", **REMEMBERING[0])
    small.stop_after(1, small.config(**REMEMBERING[0]), tmp_path / "broken", dataset=small.DATA)
    assert checkpoints.epochs(tmp_path / "broken") == [1]
    small.trained(tmp_path / "broken", **REMEMBERING[0])
    arrays = checkpoints.read(whole.path).arrays
    assert arrays["objective.memory"].any() and arrays["objective.centres"].shape == (3, 8)
    tiny.assert_repeats(checkpoints.read(tmp_path / "broken").arrays, arrays)


def test_a_cnns_batch_stays_whole_for_an_objective_that_asks(monkeypatch):
    monkeypatch.setattr(cpu, "_PIECE_VALUES", 1)
    model = build_model(Config(width=1), (2, 2, 1), 3)
    images, labels, batches = np.zeros((4, 2, 2, 1)), np.array([0, 1, 2, 0]), set()

    def loss(logits, labels, features):
        batches.add((logits.shape, features.shape))
        return own.poly(logits, labels)

    fit(model, images, labels, loss=loss, optimizer=optax.sgd(0.1), epochs=1)
    assert batches == {((4, 3), (4, 4))}


class Counting(nnx.Module):
    def __init__(self):
        self.calls = 0

    def __call__(self, logits, labels):
        self.calls += 1
        return logits[:, 0]


class Misnamed(Counting):
    def __call__(self, logits, labels, *, index): ...


class Unsized(Counting):
    def __init__(self, *, rows): ...


class Unreduced(Counting):
    def __call__(self, logits, labels, features):
        return features


class Broken(Counting):
    def __call__(self, logits, labels):
        raise FileNotFoundError("my weights")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"objective": lambda z, y, *, counts: z}, "'counts'.*ask for class_counts"),
        ({"objective": Misnamed}, "'index'.*indices"),
        ({"objective": Unsized}, "'rows'.*ask for examples"),
        ({"objective": functools.partial(Counting, size=1)}, r"cannot call Counting\(size=\)"),
        ({"objective": Counting}, "changes an attribute"),
        ({"objective": Unreduced}, r"shape \(16,\) or \(\), not float32 of shape \(16, 8\)"),
        ({"objective": Unreduced, "model": "linear"}, "marks no hidden output"),
        ({"objective": "gce(gamma=-1)"}, "gamma must be"),
        ({"objective": "proden"}, "needs partial labels"),
    ],
)
def test_a_wrong_name_or_shape_is_one_line(settings, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        small.trained(tmp_path, **settings)


def test_fit_builds_a_class_and_names_what_it_cannot_give():
    stripes, model = tiny.stripes(16), own.net((8, 8, 1), 3, rngs=nnx.Rngs(0))
    options = {"optimizer": optax.adam(0.01), "epochs": 8}
    _, history = fit(model, *stripes, loss=functools.partial(own.Remembering, weight=2), **options)
    assert history[-1]["train"]["nll"] < history[0]["train"]["nll"]
    with pytest.raises(InputError, match="'index'"):
        fit(model, *stripes, loss=Misnamed(), **options)
    with pytest.raises(FileNotFoundError) as caught:
        fit(model, *stripes, loss=Broken, **options)
    assert is_from_users_code(caught.value)
