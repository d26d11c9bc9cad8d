"""How trials divide over four devices, read off mpjax's own compiled programs. These are counts, not times.

`python benchmarks/compiled.py` runs on four simulated CPU devices. With `--h100 FILE` it also compiles the
programs for four H100s, which need not be there; the manual's page on clusters says what to install.
"""

import argparse
import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np
from _timing import print_header, print_row
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding

from mpjax import data
from mpjax.study import compare, grid, reports
from mpjax.training import Config, loop
from mpjax.training.devices import sharding
from mpjax.training.problem import Problems
from mpjax.training.resolve import draft, resolve
from mpjax.training.trials import Runner, Trial

DEVICES, REPLICATES = 4, 8
GATHERS = re.compile(r" (all-gather|all-to-all|collective-permute)(-start)?\(")
# The searches are a default comparison's. The CNN is narrow and brief, or its 700 trials would take hours.
COMPARED = {"vanilla": {"width": 2, "epochs": 2}, "mlp": {}}


class Call(NamedTuple):
    """A call of the training program."""

    key: tuple  # the arguments of `loop._program`
    arguments: Any  # as shapes, with their shardings
    examples_held: int  # on the first device, in any array that is shaped like the data

    @property
    def slots_and_steps(self) -> tuple[int, int]:
        return self.arguments[-1].rows.shape[:2]


@contextlib.contextmanager
def first_call() -> Iterator[list[Call]]:
    """Record the first call of the training program, and stop there."""
    calls, build = [], loop._program

    def recording(*key: Any) -> Any:
        def record(*arguments: Any) -> None:
            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), arguments
            )
            on_first = [x.addressable_data(0) for x in jax.live_arrays() if jax.devices()[0] in x.devices()]
            distinct = {x.unsafe_buffer_pointer(): x for x in on_first}.values()
            lengths = [len(x) for x in distinct if x.shape[1:] == arguments[2].shape[1:]]
            held = sum(length for length in lengths if length > REPLICATES)  # and not the slots' statistics
            calls.append(Call(key, shapes, held))
            raise InterruptedError

        return build(*key)._replace(run=record)

    with patch.object(loop, "_program", recording), contextlib.suppress(InterruptedError):
        yield calls


def launch(model: str, dataset: data.Dataset, folder: Path) -> Call:
    """Return the first call that trials of several replicates make."""
    problems, trials = Problems(dataset), []
    for seed in range(REPLICATES):
        config = Config(model=model, seed=seed, split_seed=seed)
        problem = problems.new(draft(config))
        trials.append(Trial(str(seed), resolve(config, problem), problem, folder / f"{seed}.msgpack"))
    with first_call() as calls:
        list(Runner().run(trials))
    return calls[0]


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Let mpjax make the choices that it makes on that backend."""
    with patch.object(jax, "default_backend", lambda: name):
        loop._program.cache_clear()
        yield
    loop._program.cache_clear()


def compile_for(call: Call, devices: Sequence[Any], slots: int) -> jax.stages.Compiled:
    """Compile the call's program for these devices, with so many slots."""
    mesh = Mesh(np.array(devices), sharding.AXIS)

    def moved(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        shape = (slots, *x.shape[1:]) if any(x.sharding.spec) else x.shape
        return jax.ShapeDtypeStruct(shape, x.dtype, sharding=NamedSharding(mesh, x.sharding.spec))

    with patch.object(sharding, "mesh", lambda: mesh):
        return loop._program.__wrapped__(*call.key).run.lower(*jax.tree.map(moved, call.arguments)).compile()


def count_program(model: str, dataset: data.Dataset, devices: Sequence[Any], folder: Path) -> dict[str, Any]:
    """`work_per_device` is a share of the FLOPs of one device that takes the same trials in turn."""
    call = launch(model, dataset, folder)
    slots, steps = call.slots_and_steps
    divided = compile_for(call, devices, slots)
    text, counts = divided.as_text(), {}
    if cost := divided.cost_analysis():  # JAX gives none for devices that are not there
        alone = compile_for(call, devices[:1], 1).cost_analysis()
        counts["work_per_device"] = cost["flops"] / (slots * alone["flops"])
    counts |= {
        "all_gathers": len(GATHERS.findall(text)),
        "data_copies": call.examples_held / len(dataset.train.labels),
        "steps_in_a_call": steps,
        "grouped_convolutions": text.count("feature_group_count="),
    }
    kernels = re.findall(r'custom_call_target="__cudnn\$(\w+)"', text)
    return counts | {f"cuDNN {name}": kernels.count(name) for name in sorted(set(kernels))}


def count_slots(settings: dict[str, Any], folder: Path, **options: Any) -> dict[str, Any]:
    """Run a comparison. Return the share of its slots that hold real trials, and its count of programs."""
    launches = []

    class Counting(Runner):
        def _train(self, launch: Any, size: int) -> Any:
            launches.append((len(launch), size, launch[0][1].signature))
            return super()._train(launch, size)

        def keep(self, winner: Any) -> None:
            """The winners' own runs take no slots."""

    with patch.object(reports, "write"):
        compare(grid(**settings, alpha=[2, 4]), folder, verbose=False, runner=Counting, **options)
    trials, slots, _ = zip(*launches, strict=True)
    programs = {each[1:] for each in launches}
    return {"trials": sum(trials), "slots_filled": sum(trials) / sum(slots), "programs": len(programs)}


def examples(model: str) -> data.Dataset:
    """Return random images for a CNN, and for `mlp` a table, which each replicate encodes its own way."""
    rng, labels = np.random.default_rng(0), np.arange(2000) % 10
    if model == "mlp":
        return data.from_arrays(rng.normal(size=(2000, 50)), labels)
    return data.from_arrays(rng.integers(256, size=(2000, 32, 32, 3), dtype=np.uint8), labels)


def print_table(title: str, by_model: dict[str, dict[str, Any]]) -> None:
    print_header(title, *by_model)
    for name in dict.fromkeys(name for counts in by_model.values() for name in counts):
        print_row(name, *(f"{counts.get(name, 0):.3g}" for counts in by_model.values()))


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print four counts, each for the worse model")
    parser.add_argument("--h100", type=Path, metavar="FILE", help="XLA's description of the device, as text")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.h100:
            target = {"target_config": options.h100.read_text(), "topology": f"1x1x{DEVICES}"}
            gpus = topologies.get_topology_desc("h100", "cuda", **target).devices
            with backend("gpu"):
                counts = {model: count_program(model, examples(model), gpus, folder) for model in COMPARED}
            return print_table("Compiled for four H100s", counts)
        counts = {model: count_program(model, examples(model), jax.devices(), folder) for model in COMPARED}
        for model, settings in COMPARED.items():
            counts[model] |= count_slots({"model": model} | settings, folder / model)
    if not options.json:
        return print_table("Four CPU devices", counts)
    worse = {"work_per_device": max, "all_gathers": max, "slots_filled": min, "data_copies": max}
    print(json.dumps({name: pick(each[name] for each in counts.values()) for name, pick in worse.items()}))


if __name__ == "__main__":
    main()
