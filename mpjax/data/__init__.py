"""Labelled images and features as NumPy arrays: named data sets, file formats and splits."""

from mpjax.data.arrays import from_arrays
from mpjax.data.dataset import Dataset, Split
from mpjax.data.images import read_images
from mpjax.data.named import NAMES
from mpjax.data.sources import load
from mpjax.data.splits import split

__all__ = ["NAMES", "Dataset", "Split", "from_arrays", "load", "read_images", "split"]
