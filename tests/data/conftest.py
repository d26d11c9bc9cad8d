import gzip
import struct

import numpy as np
import pytest

from mpjax.errors import InputError


@pytest.fixture
def refused():
    """Calls a function, and checks that it raises a one-line InputError holding every fragment."""

    def check(fragments, function, *args, **kwargs):
        with pytest.raises(InputError) as caught:
            function(*args, **kwargs)
        message = str(caught.value)
        assert "\n" not in message
        for fragment in [fragments] if isinstance(fragments, str) else fragments:
            assert fragment in message

    return check


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (12, 6, 5, 3), np.uint8)


@pytest.fixture
def labels():
    return np.arange(12) % 3


@pytest.fixture
def write_idx(pixels, labels):
    """Writes the four files of a tiny MNIST into a folder: twelve training and four test images."""

    def write(folder, suffix=".gz", prefix=""):
        folder.mkdir(parents=True, exist_ok=True)
        for role, count in (("train", 12), ("t10k", 4)):
            for kind, array in (("images", pixels[:count, :, :, 0]), ("labels", labels[:count])):
                content = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
                content += array.astype(np.uint8).tobytes()
                path = folder / f"{prefix}{role}-{kind}-idx{array.ndim}-ubyte{suffix}"
                path.write_bytes(gzip.compress(content) if suffix else content)
        return folder

    return write
