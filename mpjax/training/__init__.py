"""Training: `train` for a resumable run in a folder, and `fit` for a model and arrays alone."""

from mpjax.training.config import Config
from mpjax.training.fitting import fit
from mpjax.training.parts.augmentation import scale_pixels
from mpjax.training.resolve import build_model
from mpjax.training.run import train
from mpjax.training.saved import Run, load_run
from mpjax.training.scoring import Diverged

__all__ = ["Config", "Diverged", "Run", "build_model", "fit", "load_run", "scale_pixels", "train"]
