"""`fit` with a model of one's own, against a loop that is written out."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.metrics import accuracy_score, log_loss

from mpjax import nn
from mpjax.errors import InputError
from mpjax.training import Config, Diverged, build_model, fit, loop, scale_pixels
from mpjax.training.devices import cpu, cpu_layers
from tests import tiny
from tests.training import small

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)
CROSS_ENTROPY = optax.softmax_cross_entropy_with_integer_labels
USUAL = {"loss": CROSS_ENTROPY, "optimizer": optax.sgd(0.5, 0.9), "epochs": 3}


def network():
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(4, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs), nn.HiddenPenalty()
    return nnx.Sequential(*layers, nnx.Linear(8, 3, rngs=rngs))


def assert_same_state(first, second, kind=nnx.Param):
    for got, want in zip(
        *(jax.tree.leaves(nnx.state(model, kind)) for model in (first, second)), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_fit_takes_the_steps_of_a_plain_loop():
    @nnx.jit
    def step(model, optimizer):
        loss, gradients = nnx.value_and_grad(lambda m: CROSS_ENTROPY(m(X), Y).mean() + nn.total_penalty(m))(
            model
        )
        optimizer.update(model, gradients)
        return loss

    plain, seen = network(), []
    optimizer = nnx.Optimizer(plain, USUAL["optimizer"], wrt=nnx.Param)
    losses = [step(plain, optimizer) for _ in range(3)]
    model, history = fit(
        network(), X, Y, **USUAL, penalty=nn.total_penalty, callback=lambda _, m: seen.append(m)
    )
    assert seen == history
    np.testing.assert_allclose([line["train"]["loss"] for line in history], losses, rtol=1e-5)
    assert_same_state(model, plain, (nnx.Param, nnx.BatchStat))


@pytest.mark.parametrize("options", [{"batch_size": 13}, {"augment": True}], ids=["order", "augmentation"])
def test_each_epoch_draws_anew(options):
    """With frozen weights and one step an epoch, the loss tells what was drawn."""
    images = tiny.stripes(24)[0]
    if "augment" in options:
        images = images[[0] * 24]  # so that the order cannot matter
    model = nnx.Sequential(lambda x: x.reshape(len(x), -1), nnx.Linear(64, 3, rngs=nnx.Rngs(0)))
    _, history = fit(model, images, 0 * Y, **USUAL | {"optimizer": optax.set_to_zero()}, **options)
    assert len({round(line["train"]["loss"], 4) for line in history}) == 3


def test_a_last_partial_batch_of_held_out_images_counts_once():
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    model.kernel[...] = jnp.eye(2)
    inputs, labels = np.float32([[1, 0]] * 5), np.array([0, 0, 0, 0, 1])
    frozen = USUAL | {"optimizer": optax.set_to_zero()}
    _, history = fit(model, inputs, labels, **frozen, batch_size=4, validation=(inputs, labels))
    assert history[-1]["validation"]["accuracy"] == 0.8


def test_a_nan_stops_training_at_the_last_good_epoch():
    def train(epochs, model):
        poisoned = optax.scale_by_schedule(lambda step: jnp.where(step == 4, jnp.nan, -0.1))
        return fit(model, X, Y, loss=CROSS_ENTROPY, optimizer=poisoned, epochs=epochs, batch_size=8)[0]

    model = nnx.Linear(4, 3, rngs=nnx.Rngs(0))
    with pytest.raises(Diverged, match="not finite at step 6"):
        train(3, model)
    assert_same_state(model, train(1, nnx.Linear(4, 3, rngs=nnx.Rngs(0))))


def centred(logits, labels):
    return CROSS_ENTROPY(logits - logits.mean(0), labels)


@pytest.mark.parametrize("loss", [small.built_in_loss(), centred], ids=["apart", "together"])
def test_cutting_a_batch_into_pieces_changes_nothing(monkeypatch, loss):
    def train(values):
        monkeypatch.setattr(cpu, "_PIECE_VALUES", values)
        model = build_model(Config(width=2, dropout=0.2), images.shape[1:], 3)
        size = cpu.piece_size(model, (8, *images.shape[1:]))
        loop._program.cache_clear()
        _, history = fit(model, images, labels, **USUAL | {"loss": loss}, batch_size=8)
        return model, history[-1]["train"], size

    images, labels = tiny.stripes(16)
    images = np.pad(images[:, :3], [(0, 0), (0, 0), (0, 5), (0, 0)])  # odd sides, and windows with ties
    (cut, metrics, size), (whole, expected, batch_size) = train(3 * 2 * images[0].size), train(2**19)
    assert_same_state(cut, whole)
    assert metrics == pytest.approx(expected, rel=1e-5)
    assert (size, batch_size) == (2 if jax.default_backend() == "cpu" else 8, 8)


def test_a_loss_of_ones_own_sees_the_whole_batch(monkeypatch):
    def loss(logits, labels):
        return CROSS_ENTROPY(logits, labels) + len(labels)

    monkeypatch.setattr(cpu, "piece_size", lambda *_: 2)
    model, frozen = build_model(Config(width=1, head_gain=0), (8, 8, 1), 3), optax.set_to_zero()
    _, history = fit(model, *tiny.stripes(8), loss=loss, optimizer=frozen, epochs=1)
    assert history[0]["train"]["loss"] == pytest.approx(np.log(3) + 8)


@pytest.mark.parametrize(
    ("largest", "scale_bytes", "scaled"),
    [(255, None, True), (255, False, False), (1, None, False), (1, True, True)],
)
def test_the_model_has_the_logged_metrics_on_the_bytes_that_it_was_given(largest, scale_bytes, scaled):
    def check(model, metrics):
        nll = CROSS_ENTROPY(model(inputs), Y).mean()
        assert metrics["validation"]["nll"] == pytest.approx(float(nll), rel=1e-4)

    inputs, model = np.uint8(largest * (X > 0)), nnx.Linear(4, 3, rngs=nnx.Rngs(0))
    _, history = fit(
        model, inputs, Y, **USUAL, validation=(inputs, Y), scale_bytes=scale_bytes, callback=check
    )
    check(model, history[-1])
    seen = inputs / 127.5 - 1 if scaled else inputs
    np.testing.assert_allclose(model(inputs), seen @ model.kernel[...] + model.bias[...], 1e-4, 1e-4)


class Plain(nnx.Module, pytree=False):
    def __init__(self):
        self.weights = [nnx.Param(jnp.zeros((4, 3)))]

    def __call__(self, inputs):
        return inputs @ self.weights[0][...]


class Tree(nnx.Module):
    def __init__(self):
        self.weights = nnx.List([nnx.Param(jnp.zeros((4, 3)))])

    __call__ = Plain.__call__


@pytest.mark.parametrize("kind", [Plain, Tree])
def test_a_model_that_scales_pixels_is_still_an_ordinary_one(kind):
    pixels = np.uint8(255 * (X > 0))
    model, _ = fit(kind(), pixels, Y, **USUAL)
    fit(model, pixels, Y, **USUAL)
    expected = (pixels / 127.5 - 1) @ model.weights[0][...]
    assert isinstance(model, kind)
    assert jax.tree.structure(nnx.state(model)) == jax.tree.structure(nnx.state(kind()))
    for logits in (
        model(scale_pixels(pixels)),
        nnx.jit(lambda model: model(pixels))(model),
        nnx.clone(model)(pixels),
        pickle.loads(pickle.dumps(model))(pixels),
    ):
        np.testing.assert_allclose(logits, expected, atol=1e-5)
    assert type(fit(model, pixels, Y, **USUAL, scale_bytes=False)[0]) is kind


@pytest.mark.parametrize("form", [bool, int, "uniform"])
def test_sets_are_scored_as_sets(form):
    def loss(logits, labels):
        return -jax.nn.logsumexp(jax.nn.log_softmax(logits), -1, where=labels > 0)

    sets = np.eye(3, dtype=bool)[Y] | (np.arange(24)[:, None] % 4 == np.arange(3))
    labels = sets / sets.sum(1, keepdims=True) if form == "uniform" else sets.astype(form)
    model = nnx.Linear(4, 3, rngs=nnx.Rngs(0))
    _, history = fit(model, X, labels, **USUAL | {"loss": loss}, validation=(X[:9], labels[:9]))
    chances = np.array(jax.nn.softmax(model(X)))
    hits, nlls = sets[np.arange(24), chances.argmax(1)], -np.log((chances * sets).sum(1))
    for split, count in [("train", 24), ("validation", 9)]:
        metrics = {name: value for name, value in history[-1][split].items() if name != "loss"}
        assert metrics == pytest.approx({"accuracy": hits[:count].mean(), "nll": nlls[:count].mean()}, 1e-5)


def test_frozen_statistics_stay_through_a_second_fit_until_they_are_thawed():
    def moved():
        before = [np.array(layer.mean[...]) for layer in (frozen, live)]
        fit(model, X, Y, **USUAL)
        return [(layer.mean[...] != old).any() for layer, old in zip((frozen, live), before, strict=True)]

    rngs = nnx.Rngs(0)
    frozen, live = nnx.BatchNorm(4, use_running_average=True, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)
    model = nnx.Sequential(frozen, nnx.Linear(4, 3, rngs=rngs), live)
    assert moved() == moved() == [False, True]
    model.train()
    assert moved() == moved() == [True, True]


@pytest.mark.parametrize("freeze", [False, True])
def test_a_fitted_body_under_a_new_head_is_frozen_only_by_its_user(freeze):
    body, _ = fit(network(), X, Y, **USUAL)
    before = np.array(body.layers[1].mean[...])
    if freeze:
        body.eval()
    fit(nnx.Sequential(body, nnx.Dropout(0.1, rngs=nnx.Rngs(0))), X, Y, **USUAL)
    assert (body.layers[1].mean[...] == before).all() == freeze


def test_one_logit_has_binary_metrics():
    model, truth = nnx.Linear(4, 1, rngs=nnx.Rngs(0)), np.float32(Y == 0)[:, None]
    options = USUAL | {"loss": optax.sigmoid_binary_cross_entropy, "optimizer": optax.set_to_zero()}
    _, history = fit(model, X, truth, **options, validation=(X, truth))
    chances = np.array(jax.nn.sigmoid(model(X)))
    for metrics in (history[-1]["train"], history[-1]["validation"]):
        assert metrics["nll"] == pytest.approx(log_loss(truth, chances), rel=1e-5)
        assert metrics["accuracy"] == pytest.approx(accuracy_score(truth, chances > 0.5))
    with pytest.raises(InputError, match=r"single logit needs labels of shape \(N, 1\)"):
        fit(model, X, Y % 2, **options)


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (Y[:5], {}, r"shapes \(24, 4\) and \(5,\)"),
        (Y + 1, {}, "3 classes, but a label is 3"),
        (Y / 1, {}, "got float64"),
        (Y, {"validation": (X, Y - 1)}, "a validation label is -1"),
        (Y, {"batch_size": 0}, "batch_size must be"),
        (Y, {"augment": True}, "augment needs images"),
    ],
)
def test_bad_input_is_refused(labels, options, cause):
    with pytest.raises(InputError, match=cause):
        fit(nnx.Linear(4, 3, rngs=nnx.Rngs(0)), X, labels, **USUAL | options)


def test_a_model_whose_state_changes_type_is_not_put_in_a_loop():
    class Counting(nnx.Linear):
        def __init__(self):
            super().__init__(4, 3, rngs=nnx.Rngs(0))
            self.seen = nnx.Variable(jnp.int32(0))

        def __call__(self, inputs):
            self.seen.set_value(self.seen.get_value() + 0.5)
            return super().__call__(inputs)

    assert fit(Counting(), X, Y, **USUAL, batch_size=8)[0].seen[...] == 4.5


@pytest.mark.parametrize("name", ["vanilla", "resnet9"])
def test_the_cpus_fast_layers_have_flaxs_gradients_and_statistics(name):
    @nnx.jit
    def differentiate(model):
        gradients = nnx.grad(lambda model: CROSS_ENTROPY(model(images), labels).mean())(model)
        return jax.tree.leaves((gradients, nnx.state(model, nnx.BatchStat)))

    images, labels = np.random.default_rng(0).normal(1, 1, (6, 9, 8, 2)).astype("f"), np.arange(6) % 3
    plain, fast = (build_model(Config(model=name, width=2, head_gain=1), (9, 8, 2), 3) for _ in range(2))
    cpu_layers.speed_up(fast)
    for got, wanted in zip(differentiate(fast), differentiate(plain), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())
