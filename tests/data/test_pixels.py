import numpy as np
import pytest

from mpjax.data import from_arrays
from mpjax.data.dataset import Request
from mpjax.data.sources import read_inputs, read_split
from mpjax.training import Config, load_run, train

SCALES = {
    "signed unit": lambda x: np.float32(x / 127.5 - 1),
    "standardised": lambda x: (x - 33.0) / 78,
    "sixteen bits": lambda x: x.astype(np.uint16) * 257,
    "twelve bits": lambda x: np.rint(x * (4095 / 255)).astype(np.uint16),
    "signed bytes": lambda x: (x.astype(int) - 128).astype(np.int8),
    "fractions": lambda x: x / 100,
}


@pytest.mark.parametrize("scale", SCALES)
def test_new_images_are_mapped_as_the_training_images_were(scale, tmp_path, pixels, labels):
    dim = pixels[:1] // 8 + 128
    dataset = from_arrays(SCALES[scale](pixels), labels, SCALES[scale](dim), [1])
    np.testing.assert_array_equal(dataset.train.images, pixels, strict=True)
    np.testing.assert_array_equal(dataset.test.images, dim)
    assert "to 0..255" in dataset.notes[0]
    assert dataset.fingerprint() != from_arrays(pixels, labels, dim, [1]).fingerprint()
    np.savez(tmp_path / "a.npz", x=SCALES[scale](dim), y=[1])
    form = {"shape": (6, 5, 3), "pixel_range": dataset.pixel_range}
    np.testing.assert_array_equal(read_inputs([tmp_path / "a.npz"], Request(**form))[1], dim)
    np.testing.assert_array_equal(
        read_split(tmp_path / "a.npz", Request(class_names="01", **form))[0].inputs, dim
    )


def test_a_few_values_are_clipped_but_another_scale_is_refused(tmp_path, pixels, refused):
    def read(x, pixel_range=(-1, 1)):
        np.save(tmp_path / "a.npy", x)
        return read_inputs([tmp_path / "a.npy"], Request(shape=(6, 5, 3), pixel_range=pixel_range))[1]

    x = np.zeros((1, 6, 5, 3))
    x[0, 0, 0] = -3, 0, 3
    assert read(x)[0, 0, 0].tolist() == [0, 128, 255]
    for other in (pixels / 1, pixels.repeat(2, axis=0) / 255, pixels / 64 - 2):
        refused("ran from -1 to 1", read, other)
    refused("were in 0..255", read, x, None)
    np.testing.assert_array_equal(read(pixels), pixels)
    bits = np.uint8(pixels > 127)
    np.testing.assert_array_equal(read(bits, from_arrays(bits, np.arange(12) % 2).pixel_range), 255 * bits)
    np.testing.assert_array_equal(read(bits, None), bits)


def test_a_run_keeps_the_range(tmp_path, pixels, labels):
    x = SCALES["standardised"](pixels).transpose(0, 3, 1, 2)
    config = Config(model="mlp", width=4, epochs=1, learning_rate=1.0, validation_fraction=0)
    train(config, tmp_path / "run", dataset=from_arrays(x[..., ::-1], labels, x, labels), verbose=False)
    run = load_run(tmp_path / "run")
    np.savez(tmp_path / "a.npz", x=x, y=labels)
    expected = run.predict(pixels)
    assert np.ptp(expected, axis=0).all()
    np.testing.assert_array_equal(run.predict(x), expected)
    np.testing.assert_array_equal(run.predict_files(tmp_path / "a.npz"), expected)
    assert run.evaluate(tmp_path / "a.npz")["nll"] == pytest.approx(run.summary["test"]["nll"])
