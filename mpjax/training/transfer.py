"""Start a run from another run's weights, for `--init-from`."""

from collections.abc import Callable

import numpy as np

from mpjax._core.files import local
from mpjax._runs.checkpoints import Arrays
from mpjax._runs.folder import RunFolder
from mpjax._runs.recipe import Recipe
from mpjax.errors import InputError
from mpjax.training import assembly, state
from mpjax.training.problem import Problem, origin_of


def initial_weights(
    recipe: Recipe, problem: Problem, log: Callable[[str], None] = lambda _: None
) -> Arrays | None:
    """Return the arrays to start from, if there are any. Random streams are not among them."""
    if recipe.init_from is None:
        return None
    folder = RunFolder(local(recipe.init_from))
    source, checkpoint = folder.recipe, folder.checkpoint()
    if checkpoint is None or origin_of(recipe.init_from) != recipe.origin:
        raise InputError(
            f"--init-from {folder.path}: its weights have changed meanwhile; let that run finish first"
        )
    has_same_classes = tuple(folder.facts["class_names"]) == problem.dataset.class_names
    fresh = set() if has_same_classes else set(map(state.array_name, assembly.head_paths(recipe, problem)))

    def copied_shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
        of_model = [name for name in arrays if name.startswith("model.") and ".rngs." not in name]
        return {name: arrays[name].shape for name in of_model if name not in fresh}

    wanted = copied_shapes(state.to_arrays(assembly.variable_shapes(recipe, problem.shape, problem.classes)))
    stored = copied_shapes(checkpoint.arrays)
    for name in sorted(wanted | stored):
        if wanted.get(name) != stored.get(name):
            width = f" --width {source.width}" if source.width else ""
            raise InputError(
                f"--init-from {folder.path}: holds --model {source.model}{width} for inputs of "
                f"{tuple(folder.facts['image_shape'])}, whose {name} is {stored.get(name, 'absent')} "
                f"and not {wanted.get(name, 'absent')}; give the same model"
            )
    arrays = {name: checkpoint.arrays[name] for name in wanted}
    log(
        f"Starting from epoch {checkpoint.epoch} of {folder.path}"
        + ("." if has_same_classes else ", with a fresh head.")
    )
    old_prior = assembly.build_log_prior(source, folder.facts["class_counts"])
    new_prior = assembly.build_log_prior(recipe, problem.class_counts, problem)
    if has_same_classes and (old_prior is not None or new_prior is not None):
        # The scores z − log p are to start as they were.
        shift = np.subtract(0 if new_prior is None else new_prior, 0 if old_prior is None else old_prior)
        arrays = assembly.add_to_head_bias(arrays, assembly.head_paths(recipe, problem), shift)
    return arrays
