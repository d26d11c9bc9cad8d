"""Say which settings have no effect, and why."""

from collections.abc import Mapping, Sequence
from typing import Any

from mpjax._runs.records import flag
from mpjax.data import Dataset
from mpjax.training.config import Config, ignored_settings
from mpjax.training.parts.references import ROLES


def unused_settings(
    configs: Sequence[Config],
    given: Mapping[str, Sequence[Any]] | None = None,
    *,
    source: Dataset | None = None,
    split: Dataset | None = None,
) -> list[str]:
    """Return a sentence for each setting that has no effect, which starts with its flag and says why.

    Args:
        configs: the runs.
        given: the values that the user gave for each setting. Those that no config holds are reported.
        source: the runs' data, as it was loaded.
        split: the same data, after the split. With these two, settings that a config holds but that cannot
            act in its run are reported too.

    >>> unused_settings([Config(hidden_alpha=3)], {"hidden_alpha": [3]})
    ['--hidden-alpha 3 has no effect: there is no --hidden-weight']
    >>> unused_settings([Config(imbalance=3), Config(imbalance=1)], {"imbalance": [3, 1]})
    ['--imbalance 1 has no effect: a factor of 1 thins no class']
    """
    notes = []
    for name, values in (given or {}).items():
        held = {getattr(config, name) for config in configs}
        dropped = [str(value) for value in values if value is not None and _as_held(name, value) not in held]
        if dropped:
            reasons = (ignored[name] for ignored in map(ignored_settings, configs) if name in ignored)
            reason = next(reasons, "another value or flag takes its place")
            notes.append(f"{flag(name)} {' '.join(dropped)} has no effect: {reason}")
    if source is not None and split is not None:
        for config in configs:
            notes += _unused_in_run(config, source, split)
    return notes


def _as_held(name: str, value: Any) -> Any:
    """Return the value as a config holds it: an objective or a model is resolved."""
    return getattr(Config(**{name: value}), name) if name in ROLES else value


def _unused_in_run(config: Config, source: Dataset, split: Dataset) -> list[str]:
    """`Config` does not reset these settings, because the names of run folders depend on them."""
    notes, count = [], len(split.train.labels)
    if source.validation is not None:
        notes.append("--validation-fraction is not used: the data has its own validation split")
    draws_examples = count < len(source.train.labels) or config.label_noise
    if config.split_seed and not draws_examples:
        notes.append("--split-seed has no effect: no examples are drawn")
    if config.batch_size and config.batch_size > count:
        notes.append(f"--batch-size is cut to the {count:,} training examples")
    if config.hidden_alpha == 1:
        notes.append("--hidden-weight has no effect: at --hidden-alpha 1 the penalty is 0")
    if config.schedule == "step" and config.step_epochs >= config.epochs:
        notes.append("--step-factor has no effect: the run ends before --step-epochs brings a drop")
    if config.init_std and config.init_from:
        notes.append("--init-std has no effect on the weights of --init-from")
    return notes
