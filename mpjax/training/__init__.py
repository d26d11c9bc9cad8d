"""Training: `fit` for a model of one's own, `train` for a resumable run of a built-in one."""

from mpjax.training.config import Config
from mpjax.training.loop import Diverged, fit
from mpjax.training.models import build_model
from mpjax.training.run import train
from mpjax.training.saved import Run, load_run

__all__ = ["Config", "Diverged", "Run", "build_model", "fit", "load_run", "train"]
