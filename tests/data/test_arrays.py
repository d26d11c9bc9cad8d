import io
import zipfile

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from mpjax.data import from_arrays, limits, load

LABEL_FORMS = {
    "column": lambda y: y[:, None],
    "one-hot": lambda y: np.eye(3)[y],
    "one-hot bool": lambda y: np.eye(3, dtype=bool)[y],
    "one-hot from 1": lambda y: np.eye(4)[y + 1],
    "from 1": lambda y: y + 1,
    "gaps": lambda y: 10**12 * y,
    "floats": lambda y: y.astype(np.float32),
    "strings": lambda y: np.array(["ant", "bee", "élan"])[y],
    "bytes": lambda y: np.array([b"ant", b"bee", b"cat"])[y],
    "numerals": lambda y: np.array(["2", "9", "10"])[y, None],
}
IMAGE_FORMS = {
    "unit float32": lambda x: x.astype(np.float32) / 255,
    "unit float16": lambda x: (x / 255).astype(np.float16),
    "whole floats": lambda x: x.astype(float),
    "fractions": lambda x: np.abs(x - 0.25),
    "int64": lambda x: x.astype(np.int64),
    "big-endian": lambda x: x.astype(">u2"),
    "fortran": np.asfortranarray,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "opaque alpha": lambda x: np.concatenate([x, np.full_like(x[..., :1], 255)], axis=-1),
}


@pytest.fixture
def save(tmp_path):
    def write(**arrays):
        np.savez_compressed(tmp_path / "set.npz", **arrays)
        return tmp_path / "set.npz"

    return write


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_every_form_of_label_gives_the_clean_result(form, save, pixels, labels):
    y = LABEL_FORMS[form](labels)
    dataset = load(save(x_train=pixels, y_train=y, x_test=pixels[1:3], y_test=y[1:3]))
    np.testing.assert_array_equal(dataset.train.labels, labels.astype(np.int32), strict=True)
    assert dataset.test.labels.tolist() == [1, 2]  # The test split lacks class 0.
    assert len(dataset.class_names) == 3


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_every_form_of_image_gives_the_clean_result(form, save, pixels, labels):
    dataset = load(save(x_train=IMAGE_FORMS[form](pixels), y_train=labels))
    np.testing.assert_array_equal(dataset.train.images, pixels, strict=True)


def test_grey_and_boolean_images(pixels, labels):
    np.testing.assert_array_equal(from_arrays(pixels[..., 0], labels).train.images, pixels[..., :1])
    np.testing.assert_array_equal(from_arrays(pixels > 99, labels).train.images, 255 * (pixels > 99))


def test_python_values(pixels, labels):
    clean = from_arrays(pixels, labels)
    assert np.shares_memory(clean.train.images, pixels)
    for x, y in [
        (pixels.tolist(), labels.tolist()),
        (jnp.asarray(pixels), jnp.asarray(labels)),
        (jnp.asarray(pixels, jnp.bfloat16), labels.astype(str).astype(object)),
    ]:
        assert from_arrays(x, y).fingerprint() == clean.fingerprint()


def test_class_names(pixels, labels, refused):
    names = ("z", "y", "x")
    assert from_arrays(pixels, labels + 1).class_names == ("1", "2", "3")
    assert from_arrays(pixels, 2 * (labels % 2) - 1).class_names == ("-1", "1")
    for y in (labels, labels + 1, np.array(names)[labels]):
        dataset = from_arrays(pixels, y, class_names=names)
        assert (dataset.class_names, dataset.train.labels.tolist()) == (names, labels.tolist())
    assert from_arrays(pixels, 2 * (labels % 2), class_names=names).train.labels.max() == 2
    refused("'2'", from_arrays, pixels, labels, class_names=["a", "b"])
    refused("'a' twice", from_arrays, pixels, labels, class_names=["a", "b", "a"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: {"x_train": x / 127.5 - 1, "x_test": x, "y_test": y}, "ran from -1 to 1"),
        (lambda x, y: {"x_test": x / 127.5 - 1, "y_test": y}, "x_test runs from -1 to 1"),
        (lambda x, y: {"x_train": np.where(x > 250, np.nan, x)}, "NaN"),
        (lambda x, y: {"x_train": x.astype(complex)}, "complex"),
        (lambda x, y: {"x_train": x[..., None]}, "reshape"),
        (lambda x, y: {"x_train": x[:0], "y_train": y[:0]}, "empty"),
        (lambda x, y: {"x_train": x.astype(object)}, "object array"),
        (lambda x, y: {"y_train": y[:-1]}, "(11,)"),
        (lambda x, y: {"y_train": 1}, "one for each example"),
        (lambda x, y: {"y_train": 0 * y}, "one class"),
        (lambda x, y: {"y_train": y / 2}, "0.5"),
        (lambda x, y: {"y_train": np.where(y, y, np.nan)}, "nan"),
        (lambda x, y: {"y_train": y - 1}, "unlabelled"),
        (lambda x, y: {"y_train": 0.9 * np.eye(3)[y] + 0.03}, "not one-hot"),
        (lambda x, y: {"y_train": 1 - np.eye(3)[y]}, "not one-hot"),
        (lambda x, y: {"x_test": x, "y_test": y + 1}, "'3', which training lacks"),
        (lambda x, y: {"x_test": x[:, :5], "y_test": y}, "--image-size"),
        (lambda x, y: {"x_test": x[..., 0], "y_test": y}, "channels"),
        (lambda x, y: {"x_train": x / 255, "x_test": x / 1, "y_test": y}, "same way"),
        (lambda x, y: {"y_train": np.eye(3)[y], "x_test": x, "y_test": np.eye(4)[y]}, "columns"),
        (lambda x, y: {"X_train": x}, "twice"),
    ],
)
def test_bad_arrays(change, cause, save, pixels, labels, refused):
    refused(["set.npz", cause], load, save(**{"x_train": pixels, "y_train": labels} | change(pixels, labels)))


def test_bad_python_values(pixels, refused):
    refused("y_test is missing", from_arrays, pixels[:2], [0, 1], pixels)
    refused("several shapes", from_arrays, [pixels[0], pixels[1, :3]], [0, 1])
    refused("missing values", from_arrays, pixels[:2], ["a", None])
    refused("missing values", from_arrays, pixels[:2], np.array(["a", np.nan], object))


def test_keys(save, pixels, labels, refused):
    train, held = {"x_train": pixels, "y_train": labels}, {"x_val": pixels[:2], "y_val": labels[:2]}
    both = load(
        save(**train, **held, X_test=pixels[:3], Y_test=labels[:3], class_names=list("abc"), ids=labels)
    )
    assert (len(both.validation.labels), len(both.test.labels), both.class_names) == (2, 3, tuple("abc"))
    assert "ids" in both.notes[0]
    lone = load(save(**train, **held))
    assert lone.validation is None and len(lone.test.labels) == 2 and lone.notes
    refused(["photos", "x_train"], load, save(photos=pixels, labels=labels))


@pytest.mark.parametrize(
    "keys",
    [
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "Xtrain ytrain Xeval yeval",
        "train_set_x train_set_y test_set_x test_set_y",
        "data target dev_data dev_target",
        "x_train_scaled y_train x_test_scaled y_test",
    ],
)
def test_names_of_arrays(keys, save, pixels, labels):
    values = pixels, labels, pixels[:3], labels[:3]
    others = {"test_ids": labels, "label_names": list("abc"), "x_val_raw": pixels, "y_val_raw": labels}
    dataset = load(save(**dict(zip(keys.split(), values, strict=True)), **others))
    assert dataset.fingerprint() == from_arrays(*values).fingerprint()


@pytest.mark.parametrize("keys", ["x y", "images labels", "train train_labels", "arr_0 arr_1"])
def test_arrays_without_splits(keys, save, pixels, labels):
    dataset = load(save(**dict(zip(keys.split(), (pixels, labels), strict=True))))
    assert dataset.fingerprint() == from_arrays(pixels, labels).fingerprint()


def test_inputs_never_get_the_labels_of_another_split(save, pixels, labels):
    path = save(
        x_train=pixels, y_train=labels, train=labels, x_test=pixels, x_holdout=pixels, y_holdout=labels
    )
    assert load(path).fingerprint() == from_arrays(pixels, labels).fingerprint()


def test_unlabelled_and_empty_splits_are_left_out_with_a_note(save, pixels, labels):
    dataset = load(save(x=pixels, y=labels, x_test=pixels, x_val=[], y_val=[]))
    assert dataset.fingerprint() == from_arrays(pixels, labels).fingerprint()
    assert "['x_test', 'x_val', 'y_val']" in dataset.notes[0]


@pytest.mark.parametrize(("form", "write"), [("kmnist-{}-{}.npz", np.savez), ("{}_{}.npy", np.save)])
def test_a_file_for_each_array(form, write, tmp_path, pixels, labels):
    for role, count in (("train", 12), ("test", 3)):
        write(tmp_path / form.format(role, "imgs"), pixels[:count])
        write(tmp_path / form.format(role, "labels"), labels[:count])
    assert load(tmp_path).fingerprint() == from_arrays(pixels, labels, pixels[:3], labels[:3]).fingerprint()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_each_channel_is_resized_alone(channels, save, labels):
    rng = np.random.default_rng(0)
    train, test = (rng.integers(256, size=(12, side, 5, channels), dtype=np.uint8) for side in (6, 9))
    dataset = load(save(x_train=train, y_train=labels, x_test=test, y_test=labels), image_size=8)
    for part, stored in ((dataset.train, train), (dataset.test, test)):
        expected = Image.fromarray(stored[7, ..., 0]).resize((8, 8), Image.Resampling.BICUBIC)
        np.testing.assert_array_equal(part.images[7, ..., 0], expected)


def test_splits_of_bytes_and_of_unit_floats_are_scaled_alike(pixels, labels):
    np.testing.assert_array_equal(from_arrays(pixels, labels, pixels / 255, labels).test.images, pixels)


def test_damaged_file(save, pixels, labels, refused):
    path = save(x_train=pixels, y_train=labels)
    content = path.read_bytes()
    for damaged in (b"", content[:-40], content[:300] + bytes(50) + content[350:]):
        path.write_bytes(damaged)
        refused("set.npz", load, path)


@pytest.mark.parametrize("shape", [(10**9, 32, 32), (2, limits.MAX_SIDE + 1, 8)])
def test_limits_are_read_from_the_header(shape, tmp_path, refused):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
        archive.writestr("y_train.npy", header.getvalue())
    refused("over the limit", load, tmp_path / "big.npz")


def test_fingerprint_sees_every_change(pixels, labels):
    touched = pixels.copy()
    touched[7, 3, 3, 1] ^= 1
    datasets = [
        from_arrays(pixels, labels),
        from_arrays(touched, labels),
        from_arrays(pixels, labels[::-1]),
        from_arrays(pixels.reshape(12, 5, 6, 3), labels),
        from_arrays(pixels, labels, class_names=list("abc")),
        from_arrays(pixels, labels, pixels, labels),
        from_arrays(pixels, labels, x_validation=pixels, y_validation=labels),
    ]
    assert len({dataset.fingerprint() for dataset in datasets}) == len(datasets)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, float])
def test_black_and_white_in_any_type(pixels, labels, dtype):
    white = pixels > 127
    np.testing.assert_array_equal(from_arrays(white.astype(dtype), labels).train.images, 255 * white)


@pytest.mark.parametrize("blank", ["", "nan"])
def test_a_missing_label_is_no_class(pixels, refused, blank):
    refused("missing label", from_arrays, pixels[:3], ["a", "b", blank])
