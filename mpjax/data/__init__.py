"""Labelled images and features as NumPy arrays: named data sets, file formats and splits."""

from mpjax.data.dataset import Dataset, Split
from mpjax.data.formats.arrays import from_arrays
from mpjax.data.formats.named import NAMES
from mpjax.data.images.decoding import read_images
from mpjax.data.sources import load
from mpjax.data.splits import split

__all__ = ["NAMES", "Dataset", "Split", "from_arrays", "load", "read_images", "split"]
