"""A runner for `compare` that trains nothing, and gives the scores that a test makes up."""

import math

import numpy as np
import pandas as pd

from mpjax.study import compare, grid

SMALL = {"model": "mlp(depth=1)", "width": 4, "epochs": 1}
QUICK = {"controls": ["cross-entropy"], "confirm": 2, "trials": 3}
FLOORS = {1: 0.4, 2: 0.2, 4: 0.6}  # of the NLL, by α


def rungs_off(value, best):
    return math.log2(value / best) ** 2


def by_alpha(trial):
    """α = 2 is better than cross-entropy, and α = 4 worse. The best step size is 0.12."""
    recipe = trial.recipe
    return FLOORS[recipe.alpha] * (1 + recipe.seed / 10) + rungs_off(recipe.learning_rate, 0.12) / 50


class MadeUp:
    """Pass it as `runner`. `nll(trial)` is one NLL, those of validation and test, or a failure's status.

    The test NLL may be an array, of each example's.

    Attributes:
        trials, winners: all that it has been handed.
        events: by the number of trials so far, a function to call before the next.
        winners_error: raised for each winner.
    """

    def __init__(self, nll=by_alpha, *, events=None, winners_error=None):
        self.nll, self.events, self.winners_error = nll, events or {}, winners_error
        self.trials, self.winners = [], []

    def __call__(self):
        return self

    def run(self, trials, **_):
        for trial in trials:
            self.events.pop(len(self.trials), lambda: None)()
            self.trials.append(trial)
            yield {"trial": trial.key, "note": ""} | _outcome(self.nll(trial), trial.problem)

    def keep(self, winner):
        self.winners.append(winner)
        if self.winners_error is not None:
            raise self.winners_error

    def compare(self, study, settings=None, **options):
        """Compare these settings, beside the `SMALL` ones, and return the trials and the verdicts."""
        return read_tables(compare(grid(**SMALL | (settings or {})), study, runner=self, **QUICK | options))


def with_luck(trial):
    """As `by_alpha`, but each method has its own luck on each test example, and in each fit."""
    recipe, units = trial.recipe, trial.problem.dataset.test_units
    of_examples = np.random.default_rng(int(recipe.alpha)).exponential(size=units.max() + 1)[units]
    of_fit = np.random.default_rng([int(recipe.alpha), recipe.seed]).uniform(0.9, 1.1)
    return by_alpha(trial), by_alpha(trial) * of_examples * of_fit


def kill():
    raise KeyboardInterrupt


def read_tables(study):
    return pd.read_csv(study / "results.csv"), pd.read_csv(study / "verdicts.csv")


def assert_same_tables(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        pd.testing.assert_frame_equal(one, other)


def _outcome(nll, problem):
    if isinstance(nll, str):
        return {"status": nll}
    outcome = {"status": "finished", "temperature": 1.5, "temperature_at_limit": False, "calibrated": {}}
    for split, losses in zip(
        ("validation", "test"), nll if isinstance(nll, tuple) else (nll, nll), strict=True
    ):
        value, labels = float(np.mean(losses)), problem.dataset.splits[split].labels
        outcome["calibrated"][split] = _logits(losses, labels, problem.classes), labels
        for readout in ("paper", "skeleton", "temperature"):
            outcome[f"{split}_nll_{readout}"] = value
            for metric in ("accuracy", "balanced_accuracy"):
                outcome[f"{split}_{metric}_{readout}"] = math.exp(-value)
    return outcome


def _logits(nlls, labels, classes):
    """Return logits with these NLLs. The other classes share what is left."""
    nlls = np.broadcast_to(nlls, labels.shape)[:, None]
    return np.where(labels[:, None] == np.arange(classes), -nlls, np.log(-np.expm1(-nlls) / (classes - 1)))
