"""Models, losses, optimisers and augmentation, each against an independent form."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.special import log_softmax, logsumexp
from sklearn.preprocessing import StandardScaler

from mpjax import data
from mpjax.data.tables.encoding import Features, encoded
from mpjax.errors import InputError
from mpjax.nn import with_hidden
from mpjax.training import Config, Diverged, assembly, build_model, evaluation, fit, train
from mpjax.training.parts import augmentation, models, objectives, optimizers
from tests import tiny
from tests.training import small

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(5, 4)).astype(np.float32), np.array([0, 1, 2, 3, 0])


def constant(kind, step_size, **options):
    return optimizers.Optimizer(kind=kind, learning_rate=step_size, schedule=lambda _: 1, **options)


@pytest.mark.parametrize("model", ["vanilla", "vgg16", "resnet9", "mlp"])
@pytest.mark.parametrize("shape", [(8, 8, 1), (28, 28, 1), (32, 32, 3), (1, 7, 3)])
def test_every_model_takes_every_shape_and_keeps_float32_outside_its_convolutions(model, shape):
    def forward():
        network = build_model(Config(model=model, width=2, dtype="bfloat16"), shape, 10)
        return nnx.state(network, nnx.Param), *with_hidden(network, jnp.zeros((2, *shape)))

    params, logits, stages = jax.eval_shape(forward)
    assert logits.shape == (2, 10)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((params, logits))} == {"float32"}
    assert {maps.dtype.name for maps in stages} == {"bfloat16"}


@pytest.mark.parametrize(("model", "count"), [("vanilla", 307_498), ("vgg16", 14_982_474)])
def test_parameter_counts(model, count):
    """VGG-16's convolutions hold 14,714,688, and a 512→512→10 head 267,786."""
    params = jax.eval_shape(lambda: nnx.state(build_model(Config(model=model), (32, 32, 3), 10), nnx.Param))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


def test_resnet9_learns_in_bfloat16():
    model = build_model(Config(model="resnet9", width=2, dtype="bfloat16"), (8, 8, 1), 3)
    loss, optimizer = small.built_in_loss(), optax.adam(0.03)
    options = {"epochs": 10, "batch_size": 32, "validation": tiny.stripes(60, seed=1)}
    _, history = fit(model, *tiny.stripes(256), loss=loss, optimizer=optimizer, **options)
    assert history[-1]["validation"]["accuracy"] > 0.6


def noise(*shape):
    inputs = np.random.default_rng(0).integers(256, size=(60, *shape), dtype=np.uint8)
    return data.from_arrays(inputs, np.arange(60) % 3)


def test_pooling_is_flaxs():
    maps = RNG.normal(size=(2, 7, 6, 3)).astype(np.float32)
    np.testing.assert_array_equal(models.max_pool(maps), nnx.max_pool(maps, (2, 2), (2, 2)))


def test_each_loss_is_its_formula():
    log_q = log_softmax(LOGITS, axis=1)
    own = log_q[range(5), LABELS]
    for settings, expected in [
        ({"objective": "likelihood", "alpha": 7}, -own),
        ({"alpha": 4}, -log_softmax(4 * LOGITS, axis=1)[range(5), LABELS] / 4),
        ({"label_smoothing": 0.2}, -0.8 * own - 0.2 * log_q.mean(1)),
        ({"focal_gamma": 3}, -((1 - np.exp(own)) ** 3) * own),
    ]:
        np.testing.assert_allclose(small.built_in_loss(**settings)(LOGITS, LABELS), expected, atol=1e-6)


def test_the_focal_loss_has_a_finite_gradient_at_certainty():
    assert np.isfinite(jax.grad(objectives.focal)(jnp.array([200.0, 0.0]), jnp.array(0), 0.5)).all()


def test_penalties_are_means_over_positions_summed_over_stages():
    stages = [RNG.normal(size=shape).astype(np.float32) for shape in [(2, 4, 4, 3), (2, 2, 2, 6)]]
    hidden = sum(
        np.mean(logsumexp(3 * h, -1) / 3 - logsumexp(h, -1) + 2 / 3 * np.log(h.shape[-1])) for h in stages
    )
    activity = sum(np.mean(h**2) / 2 for h in stages)
    penalty = small.task(hidden_weight=0.3, hidden_alpha=3, activity_weight=0.1).penalty
    assert penalty(None, stages) == pytest.approx(0.3 * hidden + 0.1 * activity, rel=1e-5)
    assert small.task(hidden_alpha=3).penalty is None


def test_schedules():
    steps, usual = np.arange(100), {"steps": 100, "warmup": 0.1, "drop_every": 40, "drop_factor": 0.5}
    rising = np.minimum((steps + 1) / 11, 1)
    cosine = (1 + np.cos(np.pi * np.maximum(steps - 10, 0) / 90)) / 2
    linear = np.interp(steps, [10, 100], [1, 0])
    for kind, decay in {"cosine": cosine, "linear": linear, "step": 0.5 ** (steps // 40)}.items():
        np.testing.assert_allclose(optimizers.schedule(kind, **usual)(steps), rising * decay, atol=1e-6)
        assert optimizers.schedule(kind, **usual | {"warmup": 0})(0) == 1


@pytest.mark.parametrize(("name", "step"), [("sgd", 3 + 0.5 * 2), ("adamw", 1 + 0.5 * 2)])
def test_weight_decay_and_the_bodys_step_size(name, step):
    recipe, problem = small.resolved(small.config(), small.DATA)
    params = jax.tree.map(lambda _: 2.0, assembly.variable_shapes(recipe, (4,), 3).params)
    head = assembly.head_paths(recipe, problem)
    optimizer = constant(name, 0.1, momentum=0.9, weight_decay=0.5, body_factor=4, head=head)
    updates, _ = optimizer.update(jax.tree.map(lambda _: 3.0, params), optimizer.init(params), params)
    np.testing.assert_allclose(jax.tree.leaves(updates["head"]), [-0.1 * step] * 2, rtol=1e-4)
    np.testing.assert_allclose(jax.tree.leaves(updates["stages"]), [-0.4 * step] * 2, rtol=1e-4)


def test_the_temperature_is_fitted_on_validation_data_alone():
    """Scores of (1, 0) that are right with chance c are calibrated at 1/T = logit(c); smoothed, 10/12."""
    scores = np.tile([1.0, 0], (10, 1))
    held_out = {name: (scores, np.int32(np.arange(10) >= n)) for name, n in [("validation", 9), ("test", 6)]}
    assert evaluation.summarize(held_out, 1.0, 0.0)["temperature"]["value"] == pytest.approx(1 / np.log(5))


def test_momentum_is_adams_first_decay():
    optimizer, weight = constant("adamw", 1.0, momentum=0.5, weight_decay=0.0), jnp.zeros(())
    _, moments = optimizer.update(weight + 1, optimizer.init(weight), weight)
    step, _ = optimizer.update(weight - 1, moments, weight)
    assert step == pytest.approx((0.5 - 0.25) / 0.75, rel=1e-4)


def test_features_are_standardised_as_by_scikit_learn():
    rows = np.c_[RNG.normal(1e3, 5, (20, 2)), np.full(20, 7)]
    ours = encoded(rows, Features.fit(rows[:10], None, {}))
    np.testing.assert_allclose(ours, StandardScaler().fit(rows[:10]).transform(rows), atol=1e-5)


def test_augmentation_gives_every_flip_and_shift_of_the_padded_image_and_nothing_else():
    image = RNG.integers(256, size=(8, 8, 1), dtype=np.uint8)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], "reflect")
    crops = {
        padded[i : i + 8, j : j + 8][:, ::flip].tobytes()
        for i in range(3)
        for j in range(3)
        for flip in (1, -1)
    }
    drawn = jax.jit(augmentation.flip_and_crop)(jax.random.key(0), np.stack([image] * 300))
    assert {crop.tobytes() for crop in np.asarray(drawn)} == crops


@pytest.mark.parametrize("augment", [False, True])
def test_cutout_gives_every_square_inside_the_image_and_nothing_else(augment):
    image = np.zeros((8, 6, 2), np.uint8)
    image[:, 0] = 1  # which shows a flip
    augmented = jax.jit(small.task(noise(*image.shape), cutout=4, augment=augment).augment)
    drawn = np.asarray(augmented(jax.random.key(0), np.stack([image] * 300)))
    squares = [
        np.pad(np.ones((4, 4, 2), bool), [(i, 4 - i), (j, 2 - j), (0, 0)]) for i, j in np.ndindex(5, 3)
    ]
    assert {grey.tobytes() for grey in drawn == 128} == {square.tobytes() for square in squares}
    assert drawn.dtype == np.uint8 and (drawn[:, :, -1] == 1).any() == augment


@pytest.mark.parametrize(("shape", "cause"), [((8, 6, 1), "shorter side, 6, not 6"), ((8,), "not images")])
def test_a_cutout_that_does_not_fit_is_refused(shape, cause):
    with pytest.raises(InputError, match=cause):
        small.task(noise(*shape), cutout=6)


@pytest.mark.parametrize("optimizer", ["sgd", "sutskever"])
def test_nesterovs_steps_on_a_linear_schedule_are_the_textbooks(tmp_path, optimizer):
    rows = RNG.normal(size=(5, 3))
    recipe = {"nesterov": True, "schedule": "linear", "warmup": 0, "learning_rate": 0.4, "weight_decay": 0.1}
    recipe |= {"head_gain": 0, "optimizer": optimizer}
    config = Config(model="mlp(depth=0)", objective="likelihood", epochs=4, validation_fraction=0, **recipe)
    run = train(config, tmp_path, dataset=data.from_arrays(rows, LABELS, -rows, LABELS), verbose=False)
    rows = np.c_[(rows - rows.mean(0)) / rows.std(0), np.ones(5)]
    weights = velocity = np.zeros((4, 4))
    for rate in (0.4, 0.3, 0.2, 0.1):
        gradient = rows.T @ (np.exp(log_softmax(rows @ weights, 1)) - np.eye(4)[LABELS]) / 5 + 0.1 * weights
        inside, outside = (rate, 1) if optimizer == "sutskever" else (1, rate)
        velocity = 0.9 * velocity + inside * gradient
        weights = weights - outside * (inside * gradient + 0.9 * velocity)
    np.testing.assert_allclose(run.model.head.kernel[...], weights[:3], atol=1e-5)


@pytest.mark.parametrize("deviation", [None, 0.03])
def test_weights_are_drawn_as_flax_draws_them(deviation):
    flax = (
        nnx.initializers.normal(deviation)
        if deviation
        else nnx.initializers.variance_scaling(2, "fan_in", "normal")
    )
    for shape in [(3, 3, 2, 5), (300, 300)]:
        key = jax.random.key(3)
        np.testing.assert_allclose(models._initializer(deviation, 2)(key, shape), flax(key, shape), rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "deviation"),
    [({}, 0.1 / 8), ({"head_gain": 1}, 1 / 8), ({"head_gain": 0}, 0), ({"head_gain": 1, "init_std": 2}, 2)],
)
def test_the_last_layers_variance_is_its_gain_over_its_fan_in(settings, deviation):
    kernel = build_model(Config(model="linear", **settings), (64,), 100).head.kernel[...]
    assert np.std(kernel) == pytest.approx(deviation, rel=0.03)


def test_cifar10_fast_starts_as_pytorch_starts_it():
    model = build_model(Config(model="cifar10_fast", width=16, head_gain=1 / 3), (32, 32, 3), 10)
    kernels = [np.asarray(x) for x in jax.tree.leaves(nnx.state(model, nnx.Param)) if x.ndim > 1]
    assert len(kernels) == 9 and model.head.bias is None
    for kernel in kernels:  # uniform within 1/√fan_in
        scaled = kernel.ravel() * np.sqrt(kernel[..., 0].size)
        assert np.abs(scaled).max() <= 1 and scaled.var() == pytest.approx(1 / 3, rel=0.15)


def logit_norm(logits, labels):
    unit = logits / (jnp.linalg.norm(logits, axis=-1, keepdims=True) + 1e-7)
    return optax.softmax_cross_entropy_with_integer_labels(unit / 0.04, labels)


def test_a_loss_that_normalises_its_logits_trains_from_the_default_start_but_not_from_zero(tmp_path):
    config = Config(model="mlp(depth=1)", width=32, objective=logit_norm, epochs=8)
    run = train(config, tmp_path / "default", verbose=False)
    assert run.config.head_gain == 1 and run.summary["test"]["accuracy"] > 0.6
    with pytest.raises(Diverged):
        train(dataclasses.replace(config, head_gain=0), tmp_path / "zero", verbose=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dropout_with_a_traced_rate_is_flaxs(dtype):
    maps = jnp.asarray(RNG.normal(size=(6, 50)), dtype)
    ours, flax = (kind(0.3, rngs=nnx.Rngs(1)) for kind in (models.Dropout, nnx.Dropout))
    for _ in range(2):
        np.testing.assert_array_equal(ours(maps), flax(maps), strict=True)
    ours.eval()
    assert ours(maps) is maps
