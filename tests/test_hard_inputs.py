"""Every public function on every kind of hard input, against the mpmath reference.

Each function is compiled once, with its derivatives, for a batch that holds all the rows of ROWS.
"""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mpjax
from tests import reference

pytestmark = [pytest.mark.optimized, pytest.mark.slow]

INF, NAN = np.inf, np.nan
MASK = float(np.finfo(np.float32).min)
LOSSES = ["intersection_loss", "intersection_loss_with_integer_labels"]
NAMES = [name for name in mpjax.__all__ if hasattr(reference, name)] + LOSSES
WITH_ALPHA = [name for name in NAMES if "alpha" in reference.parameters(name)]
SIGNED = ["skeleton", "log_skeleton"]


def row(logits=(0.5, -1, 2), oracle=(1, 0.25, -0.5), alpha=2, prior=(0.25, 1, -0.75)):
    return {"logits": logits, "oracle_logits": oracle, "alpha": alpha, "prior_logits": prior}


ROWS = {
    "plain": row(),
    "a state without mass": row((-INF, 0, 0), (-INF, 0, -INF), 1, (0, 0, 0)),
    "a hard oracle": row(oracle=(-INF, 0, -INF)),
    "a hard model": row((0, -INF, -INF)),
    "model and prior lack a state": row((-INF, 1, 0), (-INF, 0, 1), prior=(-INF, 0, 2)),
    "only the oracle has a state": row((-INF, 1, 0), prior=(-INF, 0, 2)),
    "the prior lacks the likeliest label": row(prior=(-INF, 0, 1)),
    "the prior lacks another state": row(oracle=(1, -INF, 0), prior=(0, -INF, 1)),
    "the prior lacks two states": row(prior=(-INF, -INF, 0)),
    "disjoint": row((-INF, 0, 1), (0, -INF, -INF)),
    "disjoint at infinite alpha": row((-INF, 0, 1), (0, -INF, -INF), INF),
    "an empty model": row((-INF,) * 3),
    "an empty oracle": row(oracle=(-INF,) * 3),
    "an empty prior": row(prior=(-INF,) * 3),
    "all empty": row((-INF,) * 3, (-INF,) * 3, INF, (-INF,) * 3),
    "infinite alpha": row(alpha=INF),
    "a tie of two": row((1, 1, -INF), alpha=INF, prior=(0, 0, 0)),
    "a tie of three": row((1, 2, 3), alpha=INF, prior=(0, 1, 2)),
    "large alpha": row(alpha=1e4),
    "the largest alpha": row((0.5, -1, 0.75), alpha=-MASK),
    "small alpha": row(alpha=1e-6),
    "small alpha and a soft label far behind": row((0.3, -1.1, 30), (1, 0.25, -INF), 1e-4),
    "large logits": row((1e4, -1e4, 0), alpha=1e4),
    "large logits everywhere": row((1e4, -1e4, 0), (-1e4, 1e4, 0), 0.5, (0, 1e4, -1e4)),
    "a confident mistake": row((0.5, -1, 8192), (1, 0.25, -INF), 0.5),
    "a mistake at the edge of exp's range": row((0, 0, 86), (0, -INF, -INF), 0.0625, (0, 0, 0)),
    "a large offset": row((1e8,) * 3, (-1e8,) * 3),
    "a large offset in the prior": row(prior=(1e8,) * 3),
    "the least float as a mask": row((0, MASK, 1), (1, MASK, 0), 0.5),
}
# Tangents are not small, because an overflow in forward mode needs room to show.
DIRECTION = {
    "logits": [3.0, -8, 5],
    "oracle_logits": [-2.0, 1, 4],
    "alpha": 0.5,
    "prior_logits": [1.0, 6, -3],
}
WEIGHTS = np.array([1, -2, 0.5], np.float32)


def function(name):
    return getattr(mpjax.losses if name in LOSSES else mpjax, name)


def arguments(name, case, dtype=np.float32):
    """What the function takes of a row. The losses' labels are the oracle, or its likeliest state."""
    values = {key: np.asarray(value, dtype) for key, value in case.items()}
    oracle = np.asarray(case["oracle_logits"], float)
    if name in LOSSES:
        labels = np.array(reference.softmax(oracle), float)
        labels[labels < 1e-37] = 0  # XLA flushes subnormal numbers
        values["labels"] = np.int32(oracle.argmax()) if "integer" in name else labels.astype(dtype)
    return {key: values[key] for key in reference.parameters(name)}


def stack(name, cases, dtype=np.float32):
    return jax.tree.map(lambda *rows: np.stack(rows), *[arguments(name, case, dtype) for case in cases])


def direction(name):
    return {key: np.float32(DIRECTION[key]) for key in reference.parameters(name) if key != "labels"}


def contract(values):
    return np.dot(values, WEIGHTS) if np.ndim(values) else values


@functools.cache
def compiled_probe(name):
    def probe(inputs):
        tangent = direction(name)
        point = {key: inputs[key] for key in tangent}

        def value_and_gradient(point):
            value, pullback = jax.vjp(lambda point: function(name)(**inputs | point), point)
            return value, pullback(WEIGHTS if value.ndim else np.float32(1))[0]

        (value, gradient), (forward, hessian) = jax.jvp(value_and_gradient, (point,), (tangent,))
        return {"value": value, "forward": forward, "gradient": gradient, "hessian": hessian}

    return jax.jit(jax.vmap(probe), compiler_options={"xla_backend_optimization_level": 0})


@functools.cache
def batch(name):
    return stack(name, ROWS.values())


@functools.cache
def usual_results(name):
    return jax.device_get(compiled_probe(name)(batch(name)))


def probe(name, case):
    """Value and derivatives at one row. It goes first in the batch, and must not touch the others."""
    inputs = jax.tree.map(lambda one, rows: np.r_[[one], rows[1:]], arguments(name, case), batch(name))
    results, usual = jax.device_get(compiled_probe(name)(inputs)), usual_results(name)
    for result, expected in zip(jax.tree.leaves(results), jax.tree.leaves(usual), strict=True):
        assert np.array_equal(result[1:], expected[1:], equal_nan=True)
    return jax.tree.map(lambda result: result[0], results)


def assert_matches_reference(name, case, note=""):
    inputs, tangent, got = arguments(name, case), direction(name), probe(name, case)
    value = reference.value(name, inputs)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(got["value"], np.float32(value), rtol=1e-5, atol=1e-6, err_msg=note)
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(got)), note
    if np.any(np.isfinite(value) & (np.abs(value) > 1e30)):
        return  # at the edge of overflow, where the reference's steps vanish

    def close(result, expected, scale, what):
        tolerance = 2e-5 * (1 + np.sum(np.abs(scale)))
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=tolerance, err_msg=f"{note}: {what}")

    # Skeletons are functions of αz, so their rounding errors grow by α with each derivative.
    alpha = abs(float(inputs.get("alpha", 1)))
    gain = alpha if alpha < 1e30 else 1
    first, second = reference.derivatives(name, inputs, tangent)
    close(got["forward"], first, gain + np.abs(first), "forward mode")
    for key, part in tangent.items():
        expected = reference.derivatives(name, inputs, {key: part})[0]
        close(np.vdot(got["gradient"][key], part), contract(expected), expected, f"gradient in {key}")
    if gain <= 16 and max(np.abs(first).max(), np.abs(second).max()) < 1e6 and not tied(case):
        curvature = sum(np.vdot(got["hessian"][key], part) for key, part in tangent.items())
        close(curvature, contract(second), 10 * gain**2 + np.abs(second), "Hessian")


def tied(case):
    """Whether a maximum may have a kink here, and so no second derivative."""
    z, r, p = (np.array(case[key], float) for key in ("logits", "oracle_logits", "prior_logits"))
    with np.errstate(invalid="ignore"):
        ratios = [ratio[np.isfinite(ratio)] for ratio in (z, z - p, r - p, r - z)]
    return any(np.sum(ratio == ratio.max(initial=-INF)) > 1 for ratio in ratios)


def test_the_reference_covers_the_core():
    modules = {"mpjax.bounds", "mpjax.objectives", "mpjax.gradients"}
    core = {name for name in mpjax.__all__ if getattr(getattr(mpjax, name), "__module__", None) in modules}
    in_other_files = "hidden_penalty", "pooled_loss", "joint_loss"
    assert core | set(mpjax.losses.__all__) == {*NAMES, *in_other_files}


@pytest.mark.parametrize("name", NAMES)
def test_hard_rows_match_the_reference(name):
    for note, case in ROWS.items():
        assert_matches_reference(name, case, note)


# Eighths are exact in float32 beside these offsets, so a tie is a tie to both sides.
logit = st.integers(-96, 96).map(lambda n: n / 8) | st.sampled_from([0, -INF, 40, -100])
logits = st.builds(np.add, st.tuples(logit, logit, logit), st.sampled_from([0, 1e4, -1e6]))
alphas = st.floats(2**-6, 16, width=32) | st.sampled_from([1, INF])


@pytest.mark.parametrize("name", NAMES)
@settings(derandomize=True, database=None, deadline=None, max_examples=25, phases=[Phase.generate])
@given(case=st.builds(row, logits, logits, alphas, logits))
def test_random_rows_match_the_reference(name, case):
    assert_matches_reference(name, case)


@pytest.mark.parametrize("name", SIGNED)
def test_the_skeleton_takes_any_real_alpha(name):
    for alpha in (-INF, -1e4, -1.5, 0):
        for note in ("plain", "a hard model", "a tie of two", "large logits", "an empty model"):
            assert_matches_reference(name, ROWS[note] | {"alpha": alpha}, f"{note} at {alpha}")
    for prior in ((-INF, 0, 1), (-INF,) * 3):
        assert_matches_reference(name, row(alpha=-1.5, prior=prior))


@pytest.mark.parametrize("name", WITH_ALPHA)
def test_bad_alpha_raises_when_concrete_and_is_nan_when_traced(name):
    for alpha in [NAN] if name in SIGNED else [NAN, 0, -1, -INF]:
        for concrete in (alpha, jnp.float32(alpha), [2, alpha]):
            with pytest.raises(ValueError, match="alpha must be"):
                function(name)(**arguments(name, row()) | {"alpha": concrete})
        for note, case in ROWS.items():
            assert np.isnan(probe(name, case | {"alpha": alpha})["value"]).all(), note
        assert np.isnan(probe(name, row(alpha=alpha))["gradient"]["logits"]).all()


@pytest.mark.parametrize("name", NAMES)
def test_nan_and_infinite_logits_are_never_hidden(name):
    for key in direction(name).keys() - {"alpha"}:
        for note, case in ROWS.items():
            for bad in (NAN, INF):
                got = probe(name, case | {key: (bad, *case[key][1:])})
                assert np.isnan(got["value"]).all(), (key, note, bad)
                if note in ("plain", "infinite alpha"):
                    assert np.isnan(got["gradient"]["logits"]).any(), (key, note, bad)


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_in_float64_matches_the_reference(name):
    cases = [case for case in ROWS.values() if case["alpha"] != -MASK]  # beyond the reference's HARD
    with jax.enable_x64():
        got = function(name)(**stack(name, cases, np.float64))
    expected = [reference.value(name, arguments(name, case, np.float64)) for case in cases]
    assert got.dtype == np.float64
    np.testing.assert_allclose(got, expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("name", WITH_ALPHA)
def test_one_class_as_lists_compiles_once_for_five_alphas(name, caplog):
    inputs = {key: value.tolist() for key, value in arguments(name, row([7], [-3], 1, [2])).items()}
    alphas = (1, 0.5, np.float64(1e4), jnp.asarray(np.int32(3)), INF)
    with jax.log_compiles():
        results = [function(name)(**inputs | {"alpha": alpha}) for alpha in alphas]
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 1
    np.testing.assert_array_equal(results, [reference.value(name, inputs)] * 5)


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_half_precision_batch_is_widened_at_once_even_under_strict_promotion(name):
    inputs = {key: rows[:0] for key, rows in batch(name).items()}
    inputs |= {
        key: inputs[key].astype(jnp.bfloat16 if key == "logits" else np.float16) for key in direction(name)
    }
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        program = jax.make_jaxpr(function(name))(**inputs)
    (result,) = program.out_avals
    assert (result.shape[0], result.dtype) == (0, np.float32)
    assert not re.search(r"f16\[[\d,]*\] = ", str(program))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "log_hypernormalize"])
def test_a_distribution_of_the_wrong_length_is_named_with_both_shapes(name):
    inputs = stack(name, [row(), row()])
    for key in inputs.keys() - {"logits", "alpha"}:
        for shape in [(2, 1), (1,), (4,), (3, 3)]:
            with pytest.raises(ValueError, match=rf"\(2, 3\).*{re.escape(str(shape))}"):
                function(name)(**inputs | {key: np.zeros(shape, inputs[key].dtype)})
