"""Run trials, which take the steps that `train` takes but leave a row of scores in place of a folder."""

import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax

from mpjax._core import processes
from mpjax._core.text import in_one_line
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.errors import is_from_users_code
from mpjax.training import assembly, evaluation, loop, transfer
from mpjax.training.devices import slots
from mpjax.training.devices.pool import Pool
from mpjax.training.evaluation import Splits
from mpjax.training.folders import Placement
from mpjax.training.problem import Problem
from mpjax.training.run import train_in_folder
from mpjax.training.scoring import Diverged, score_slots, score_splits
from mpjax.training.state import State
from mpjax.training.task import Task

MOST_ON_A_DEVICE = 64
_WIDENING = 4  # the least ratio between two numbers of slots, as each number compiles apart
_LEAST_FILL = 0.75


class Trial(NamedTuple):
    key: str
    recipe: Recipe
    problem: Problem
    snapshot: Path  # where it is saved on its way, if it lasts long. Whoever stores its row deletes that.
    is_listed: bool = True  # If the search made up its options, the user's function may refuse them.


Launch = list[tuple[Trial, Task]]  # of one signature, at one step


def side_by_side() -> bool:
    """Return whether trials go many at once. One small network fills a CPU, but not an accelerator."""
    return jax.default_backend() != "cpu" or jax.device_count() > 1


class Runner:
    """Runs trials one after another, or else side by side, as many as fit in memory.

    Args:
        convolutional_slots: the most convolutional trials that a device takes at once. Beside others, they
            lose cuDNN's backward kernels; `benchmarks/trials.py` times both ways.
    """

    def __init__(self, convolutional_slots: int = 1) -> None:
        self._convolutional_slots = convolutional_slots
        self._network = functools.lru_cache(maxsize=32 if side_by_side() else 8)(_initial_network)
        self._problems: dict[tuple, dict[Problem, None]] = defaultdict(dict)  # by `_layout`
        self._pools: dict[tuple, Pool] = {}
        # Of each signature: the most trials that a device can take, and how many it takes.
        self._room: dict[Hashable, int] = {}
        self._per_device: dict[Hashable, int] = {}

    def run(self, trials: Iterable[Trial], *, may_wait: bool = False) -> Iterator[Json]:
        """Yield each trial's outcome: its key, its status, a note on any failure, and its `trial_scores`.

        With `may_wait`, trials that would leave slots empty are passed over if any others can run. The caller
        then asks for them again, with those that have come meanwhile.
        """
        groups: dict[tuple[Hashable, int], Launch] = defaultdict(list)
        for trial in trials:
            if refusal := self._refusal(trial):
                yield _outcome(trial, "diverged", refusal)
            elif side_by_side():
                yield from _within_memory(functools.partial(self._join_group, trial, groups), [trial])
            else:
                yield self._run_alone(trial)
        in_full_launches = {}
        for (signature, step), group in groups.items():
            left_over = len(group) % self._choose_slots(signature, group)
            in_full_launches[signature, step] = group[: len(group) - left_over]
        if may_wait and any(in_full_launches.values()):
            groups = in_full_launches
        for (signature, _), group in groups.items():
            yield from self._run_group(signature, group)

    def keep(self, winner: Placement) -> None:
        """Train a trial again as an ordinary run, for its curves and its weights."""
        train_in_folder(winner, verbose=False, saves_every_epoch=False)

    def _refusal(self, trial: Trial) -> str:
        try:
            if not trial.is_listed:
                self._task(trial)
        except Exception as error:
            if is_from_users_code(error):
                return f"the objective raised {error!r}"
            if not processes.can_go_on_after(error):
                raise
        return ""

    def _task(self, trial: Trial) -> Task:
        network = self._network(assembly.network_of(trial.recipe), trial.problem)
        return assembly.build_task(trial.recipe, trial.problem, network)

    def _run_alone(self, trial: Trial) -> Json:
        def train() -> list[Json]:
            task = self._task(trial)
            state = _trained([task], _start(trial, task), [trial])
            try:
                return [_scored(trial, score_splits(task, state, trial.problem.held_out))]
            except Diverged as error:
                return [_scored(trial, error)]

        return _within_memory(train, [trial])[0]

    def _join_group(self, trial: Trial, groups: dict[tuple[Hashable, int], Launch]) -> list[Json]:
        """Trials go together only from one step. The trial has no outcome yet."""
        task = self._task(trial)
        step = int(_start(trial, task).step) if _is_saved(trial) else 0
        groups[(task.signature, _layout(trial.problem)), step].append((trial, task))
        self._problems[_layout(trial.problem)][trial.problem] = None
        return []

    def _choose_slots(self, signature: Hashable, waiting: Launch) -> int:
        """Return as many slots as the first trials filled, unless there are now far more."""
        if signature not in self._room:
            is_convolutional = waiting[0][1].is_convolutional
            self._room[signature] = self._convolutional_slots if is_convolutional else MOST_ON_A_DEVICE
        filled = max(1, min(len(waiting) // jax.device_count(), self._room[signature]))
        if filled >= _WIDENING * self._per_device.get(signature, 0):
            self._per_device[signature] = filled
        return min(self._per_device[signature], self._room[signature]) * jax.device_count()

    def _run_group(self, signature: Hashable, waiting: Launch) -> Iterator[Json]:
        """Train the trials several at a time, and halve their number until they fit in memory."""
        while waiting:
            size = self._choose_slots(signature, waiting)
            # A search's last rounds are small, so they get a second, narrower program.
            if len(waiting) < _LEAST_FILL * size:
                size = max(1, size // jax.device_count() // _WIDENING) * jax.device_count()
            launch = waiting[:size]
            train = functools.partial(self._train, launch, size)
            try:
                outcomes = _within_memory(train, [trial for trial, _ in launch])
            except (NotImplementedError, ValueError):  # a user's function may not work under `vmap`
                if size == jax.device_count():
                    raise
                self._room[signature] = 1
                continue
            if outcomes[0]["status"] == "out of memory" and size > jax.device_count():
                self._room[signature] = size // jax.device_count() // 2
                continue
            yield from outcomes
            waiting = waiting[size:]

    def _train(self, launch: Launch, size: int) -> list[Json]:
        """Train the trials in so many slots, and return their outcomes. Spare slots repeat the last trial."""
        filled = launch + launch[-1:] * (size - len(launch))
        trials, tasks = [trial for trial, _ in launch], [task for _, task in filled]
        pool = self._pool([trial.problem for trial in trials])
        states = _trained([pool.serving(task, x.problem) for x, task in filled], _starts(filled), trials)
        return list(map(_scored, trials, score_slots(tasks, states, [x.problem.held_out for x, _ in filled])))

    def _pool(self, problems: list[Problem]) -> Pool:
        layout = _layout(problems[0])
        if not all(problem in self._pools.get(layout, ()) for problem in problems):
            self._pools.pop(layout, None)  # first, so that two never fill the memory together
            self._pools[layout] = Pool(list(self._problems[layout]))
        return self._pools[layout]


def _initial_network(recipe: Recipe, problem: Problem) -> Task:
    network = assembly.build_network(recipe, problem, transfer.initial_weights(recipe, problem))
    # The weights wait on the host, and go only to the device of their slot.
    return network.replace(start=jax.device_get(network.start), model=None) if side_by_side() else network


def _layout(problem: Problem) -> tuple:
    """Return what problems must have in common to share a pool."""
    dataset = problem.dataset
    return dataset.train.inputs.shape[1:], dataset.feature_names, *dataset.categories


def _is_saved(trial: Trial) -> bool:
    return processes.from_leader(trial.snapshot.exists)


def _start(trial: Trial, task: Task) -> State:
    return loop.read_snapshot(trial.snapshot, loop.initial_state(task))


def _starts(launch: Launch) -> State:
    """A launch that ran out of memory may have saved some of these trials since they were grouped."""
    if _is_saved(launch[0][0]):
        states = [jax.device_get(_start(trial, task)) for trial, task in launch]
        if len({int(state.step) for state in states}) == 1:
            return slots.stack(states)
    return loop.initial_states([task for _, task in launch])


def _trained(tasks: list[Task], state: State, trials: list[Trial]) -> State:
    pauses = loop.loop(tasks, state, [trial.snapshot for trial in trials])
    del state  # or it would stay in memory to the end
    return list(pauses)[-1].state()


def _within_memory(train: Callable[[], list[Json]], trials: list[Trial]) -> list[Json]:
    try:
        return train()
    except Exception as error:
        if not processes.can_go_on_after(error):
            raise
        cause = in_one_line(error)
    gc.collect()  # only here has the exception let go of the arrays
    return [_outcome(trial, "out of memory", cause) for trial in trials]


def _scored(trial: Trial, scored: Splits | Diverged) -> Json:
    if isinstance(scored, Diverged):
        return _outcome(trial, "diverged", str(scored))
    columns = evaluation.trial_scores(scored, trial.recipe.alpha, trial.problem.label_noise)
    return _outcome(trial, "finished") | columns


def _outcome(trial: Trial, status: str, note: str = "") -> Json:
    return {"trial": trial.key, "status": status, "note": note}
