"""What a trial costs: beside a bare compiled scan and PyTorch, in programs, in memory, and beside `train`.

Runs on the device that JAX finds: `python benchmarks/trials.py`. PyTorch needs the `bench` extra.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from _peers import BATCH, torch_epoch
from _timing import describe_machine, median_seconds, print_header, print_row, seconds
from _training import random_examples, torch_device

from mpjax import cli, data
from mpjax._runs import records
from mpjax.study import compare, grid
from mpjax.training import Config, train
from mpjax.training.problem import Problem, Problems
from mpjax.training.resolve import draft, resolve
from mpjax.training.trials import Runner, Trial, side_by_side

ROOT = Path(__file__).resolve().parent.parent
MLP = Config(model="mlp", objective="likelihood", batch_size=128, validation_fraction=0.3)
CNN = Config(width=16, epochs=3, validation_fraction=0.3)
DEFAULT_CNN = Config(epochs=3, batch_size=BATCH, validation_fraction=0.3)
LAYER_SHAPES = ((64, 128), (128, 128), (128, 10))  # of `mlp` on the digits
MOMENTUM = 0.9
# PyTorch runs its trials one after another, so more than these would take long and tell nothing new.
MOST_TORCH_TRIALS = 8
POLY_LOSS = """
import jax.numpy as jnp
import optax


def poly(logits, labels, epsilon=1.0):
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return cross_entropy + epsilon * (1 - jnp.exp(-cross_entropy))
"""


def mpjax_trials(
    config: Config, problem: Problem, step_sizes: list[float], folder: Path, slots: int = 1
) -> Callable:
    """Return a function that runs trials as `compare` does: with a temperature, scores and a stored row."""
    runner, recipe = Runner(convolutional_slots=slots), resolve(config, problem)

    def run_all():
        trials = []
        for index, step_size in enumerate(step_sizes):
            snapshot = folder / f"{index}.msgpack"
            trials.append(Trial(str(index), recipe.replace(learning_rate=step_size), problem, snapshot))
        for row in runner.run(trials):
            assert row["status"] == "finished", row
            del row["calibrated"]
            records.append(folder / "rows.jsonl", row)
            (folder / f"{row['trial']}.msgpack").unlink(missing_ok=True)

    return run_all


def held_out_images(problem: Problem) -> np.ndarray:
    return np.concatenate([images for images, _ in problem.held_out.values()])


def bare_trials(problem: Problem, step_sizes: list[float]) -> Callable:
    """Return a function that runs each trial as one `lax.scan`, and ends with the held-out logits."""
    images, labels = problem.dataset.train
    steps_per_epoch = len(labels) // MLP.batch_size
    steps = MLP.epochs * steps_per_epoch
    schedule = optax.warmup_cosine_decay_schedule(0.1, 1, steps // 10, steps)
    arrays = jax.device_put((images, labels, held_out_images(problem)))

    def forward(layers, images):
        values = images.reshape(len(images), -1) / 127.5 - 1
        for kernel, bias in layers:
            logits = values @ kernel + bias
            values = jax.nn.relu(logits)
        return logits

    def loss(layers, images, labels):
        return optax.softmax_cross_entropy_with_integer_labels(forward(layers, images), labels).mean()

    def run_one(step_size, images, labels, held_out):
        *layer_keys, order_key = jax.random.split(jax.random.key(0), len(LAYER_SHAPES) + 1)
        layers = []
        for key, (inputs, outputs) in zip(layer_keys, LAYER_SHAPES, strict=True):
            layers.append(
                (jax.random.normal(key, (inputs, outputs)) * (2 / inputs) ** 0.5, jnp.zeros(outputs))
            )
        optimizer = optax.sgd(lambda step: step_size * schedule(step), MOMENTUM)
        indices = jnp.tile(jnp.arange(len(labels)), (MLP.epochs, 1))
        orders = jax.random.permutation(order_key, indices, axis=1, independent=True)
        batches = orders[:, : steps_per_epoch * MLP.batch_size].reshape(steps, MLP.batch_size)

        def step(carry, chosen):
            layers, momenta = carry
            gradients = jax.grad(loss)(layers, images[chosen], labels[chosen])
            updates, momenta = optimizer.update(gradients, momenta)
            return (optax.apply_updates(layers, updates), momenta), None

        (layers, _), _ = jax.lax.scan(step, (layers, optimizer.init(layers)), batches)
        return forward(layers, held_out)

    @jax.jit
    def run_all(step_sizes, *arrays):
        batch_size = len(step_sizes) if side_by_side() else None
        return jax.lax.map(lambda step_size: run_one(step_size, *arrays), step_sizes, batch_size=batch_size)

    return lambda: run_all(jnp.array(step_sizes), *arrays)


def torch_trials(problem: Problem, step_sizes: list[float], device: str) -> Callable:
    import torch

    def as_inputs(images):
        return torch.tensor(images, device=device).flatten(1) / 127.5 - 1

    train = problem.dataset.train
    images, labels = as_inputs(train.images), torch.tensor(train.labels, device=device).long()
    held_out = as_inputs(held_out_images(problem))
    steps_per_epoch = len(labels) // MLP.batch_size

    def run_one(step_size):
        layers = []
        for inputs, outputs in LAYER_SHAPES:
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
        model = torch.nn.Sequential(*layers[:-1]).to(device)
        optimizer = torch.optim.SGD(model.parameters(), step_size, MOMENTUM)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, MLP.epochs * steps_per_epoch)
        for _ in range(MLP.epochs):
            batches = torch.randperm(len(labels), device=device).split(MLP.batch_size)
            for chosen in batches[:steps_per_epoch]:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images[chosen]), labels[chosen]).backward()
                optimizer.step()
                schedule.step()
        with torch.no_grad():
            return model(held_out).cpu().numpy()

    return lambda: [run_one(step_size) for step_size in step_sizes]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def time_mlp_trials(folder: Path, count: int, rounds: int) -> float | None:
    """Return the seconds of a trial in PyTorch, if that ran."""
    problem, step_sizes = Problems().new(draft(MLP)), np.geomspace(0.02, 0.2, count).tolist()
    contenders = {
        "mpjax": mpjax_trials(MLP, problem, step_sizes, folder),
        "Bare scan": bare_trials(problem, step_sizes),
    }
    counts = dict.fromkeys(contenders, count)
    device = torch_device()
    if device is not None:
        contenders["PyTorch loop"] = torch_trials(problem, step_sizes[:MOST_TORCH_TRIALS], device)
        counts["PyTorch loop"] = min(count, MOST_TORCH_TRIALS)
    first_times = {}
    for name, run_all in contenders.items():
        first_times[name] = seconds(run_all)
        print(f"{name}: the first {counts[name]} trials take {first_times[name]:.1f} s.", flush=True)
    times = median_seconds(contenders, rounds)
    per_trial = {name: time / counts[name] for name, time in times.items()}
    print_header("A further trial of `mlp`", "Seconds", "mpjax ÷ this", "Compile, s")
    for name, time in per_trial.items():
        compile_time = max(0, first_times[name] - times[name])
        print_row(name, f"{time:.4f}", f"{per_trial['mpjax'] / time:.2f}", f"{compile_time:.1f}")
    before = peak_megabytes()
    for _ in range(3 * rounds):
        contenders["mpjax"]()
    growth = peak_megabytes() - before
    print(f"\n{3 * rounds * count} more trials raise the host's peak memory by {growth:.0f} MB.")
    return per_trial.get("PyTorch loop")


def time_cnn_trial(folder: Path, image_count: int, rounds: int) -> None:
    examples, run_numbers = random_examples(image_count), itertools.count()
    dataset = data.from_arrays(examples.images, examples.labels)

    def train_in_new_folder():
        return train(CNN, folder / f"run{next(run_numbers)}", dataset=dataset, verbose=False).summary

    trial = mpjax_trials(CNN, Problems(dataset).new(draft(CNN)), [draft(CNN).learning_rate], folder)
    times = median_seconds({"trial": trial, "train": train_in_new_folder}, rounds)
    ratio = times["trial"] / times["train"]
    print(f"A CNN's trial takes {times['trial']:.2f} s, {ratio:.2f} times its `train`.")


def time_many_cnn_trials(folder: Path, image_count: int, count: int, rounds: int) -> None:
    """Whichever way is faster on a device should be `Runner`'s default there."""
    dataset, step_sizes = (
        data.from_arrays(*random_examples(image_count)),
        np.geomspace(0.003, 0.03, count).tolist(),
    )
    problem = Problems(dataset).new(draft(DEFAULT_CNN))
    contenders = {"mpjax, one a device": mpjax_trials(DEFAULT_CNN, problem, step_sizes, folder)}
    if side_by_side():
        contenders["mpjax, side by side"] = mpjax_trials(
            DEFAULT_CNN, problem, step_sizes, folder, slots=count
        )
    if device := torch_device():
        contenders["PyTorch, in turn on one device"] = torch_cnn_trials(problem, count, device)
    first_times = {name: seconds(run_all) for name, run_all in contenders.items()}
    times = median_seconds(contenders, rounds)
    print_header(f"{count} trials of `vanilla`", "Seconds", "The first ÷ this", "Compile, s")
    for name, time in times.items():
        ratio, compile_time = times["mpjax, one a device"] / time, max(0, first_times[name] - time)
        print_row(name, f"{time:.2f}", f"{ratio:.2f}", f"{compile_time:.1f}")


def torch_cnn_trials(problem: Problem, count: int, device: str) -> Callable:
    """Return a function that trains so many networks. It scores none, so the comparison favours PyTorch."""
    import torch

    def run_all():
        for _ in range(count):
            epoch = torch_epoch("vanilla", problem.dataset.train, "float32", device, torch.channels_last)
            for _ in range(DEFAULT_CNN.epochs):
                epoch()

    return run_all


def count_programs(folder: Path, objectives: list[str]) -> None:
    """Count the training programs of the tutorial's comparison, by the name that JAX reports."""
    names = []

    def on_event(event, duration, **details):
        if "backend_compile" in event:
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(on_event)
    jax.clear_caches()
    compare(grid(model="mlp", objective=objectives), folder / "programs", verbose=False, confirm=2)
    count = names.count("jit(run_steps)")
    assert count > 0, f"the training program is none of {set(names)}"
    print(f"Five methods compile {count} training programs.")


def time_tutorial(study: Path, objectives: list[str], checkout: Path, torch_trial: float | None) -> None:
    flags = ["--model", "mlp", "--validation-fraction", "0.3", "--out", study, "--objective", *objectives]
    if checkout == ROOT and side_by_side():  # a TPU serves one process at a time
        jax.clear_caches()
        time = seconds(lambda: cli.main(["compare", *map(str, flags)]))
    else:
        command = [sys.executable, "-m", "mpjax", "compare", *flags]
        time = seconds(lambda: subprocess.check_output(command, cwd=checkout))
    trials = len(pd.read_csv(study / "results.csv"))
    print(f"The tutorial's comparison, by {checkout.name}: {trials} trials in {time:.0f} s.")
    if torch_trial:
        print(f"At the rate above, the PyTorch loop would train as many in {trials * torch_trial:.0f} s.")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, help="trials in a turn; by default 8 on a CPU, and otherwise 64")
    parser.add_argument("--rounds", type=int, default=9, help="the turns that each contender takes")
    parser.add_argument("--cnn-images", type=int, default=2000, help="the size of the CNN's random data set")
    parser.add_argument("--cnn-trials", type=int, default=0, help="also time so many of the default CNN")
    parser.add_argument("--whole", action="store_true", help="also run the tutorial's whole comparison")
    parser.add_argument("--peer", type=Path, help="another checkout of mpjax, to run that comparison too")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    print(describe_machine())
    count = options.count
    if count is None:
        count = 64 if side_by_side() else 8
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        torch_trial = time_mlp_trials(folder, count, options.rounds)
        time_cnn_trial(folder, options.cnn_images, min(options.rounds, 3))
        if options.cnn_trials:
            time_many_cnn_trials(folder, options.cnn_images, options.cnn_trials, min(options.rounds, 3))
        if options.whole:
            (folder / "own.py").write_text(POLY_LOSS)
            objectives = [f"{folder / 'own.py'}:poly(epsilon={epsilon})" for epsilon in (1, 2, 4)]
            count_programs(folder, objectives)
            time_tutorial(folder / "tutorial", objectives, ROOT, torch_trial)
            if options.peer is not None:
                time_tutorial(folder / "peer", objectives, options.peer.resolve(), None)


if __name__ == "__main__":
    main()
