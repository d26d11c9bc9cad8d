"""What a trial costs: beside a bare compiled scan and PyTorch, in programs, in memory, and beside `train`.

Runs on the device that JAX finds: `python benchmarks/trials.py`. PyTorch needs the `bench` extra.
"""

import dataclasses
import functools
import importlib.util
import itertools
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch some of a GPU's memory

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from _timing import describe_machine, median_seconds, seconds

from mpjax import data
from mpjax._runs import records
from mpjax.study import compare, grid
from mpjax.training import Config, train
from mpjax.training.problem import split_data
from mpjax.training.trials import Runner, Trial, side_by_side

MLP = Config(model="mlp", objective="likelihood", batch_size=128, validation_fraction=0.3)
CNN = Config(width=16, epochs=3, validation_fraction=0.3)
CNN_IMAGES = (2000, 32, 32, 3)
SIZES = (64, 128, 128, 10)
POLY = """
import jax.numpy as jnp
import optax


def poly(logits, labels, epsilon=1.0):
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return cross_entropy + epsilon * (1 - jnp.exp(-cross_entropy))
"""


def mpjax_trials(config, problem, step_sizes, folder):
    """As `compare` makes them: from a config to a stored row, with a fitted temperature and every score."""
    runner = Runner(folder)

    def trials():
        configs = [dataclasses.replace(config, learning_rate=each) for each in step_sizes]
        for row in runner.run(Trial(str(index), each, problem) for index, each in enumerate(configs)):
            assert row["status"] == "finished"
            records.append(folder, "rows.jsonl", row)

    return trials


def bare_trials(problem, step_sizes):
    """A run as one `lax.scan`, which ends with the held-out logits."""
    images, labels = problem.dataset.train
    steps = len(labels) // MLP.batch_size
    total = MLP.epochs * steps
    schedule = optax.warmup_cosine_decay_schedule(0.1, 1, total // 10, total)
    held_out = np.concatenate([inputs for inputs, _ in problem.held_out.values()])
    arrays = jax.device_put((images, labels, held_out))

    def forward(layers, images):
        values = images.reshape(len(images), -1) / 127.5 - 1
        for kernel, bias in layers[:-1]:
            values = jax.nn.relu(values @ kernel + bias)
        return values @ layers[-1][0] + layers[-1][1]

    def loss(layers, images, labels):
        return optax.softmax_cross_entropy_with_integer_labels(forward(layers, images), labels).mean()

    def run(step_size, images, labels, held_out):
        keys = jax.random.split(jax.random.key(0), len(SIZES))
        shapes = zip(keys, itertools.pairwise(SIZES), strict=False)
        layers = [(jax.random.normal(key, (m, n)) * (2 / m) ** 0.5, jnp.zeros(n)) for key, (m, n) in shapes]
        optimizer = optax.sgd(lambda step: step_size * schedule(step), 0.9)
        orders = jax.random.permutation(keys[-1], jnp.tile(jnp.arange(len(labels)), (MLP.epochs, 1)), 1, True)

        def step(carry, chosen):
            layers, momenta = carry
            updates, momenta = optimizer.update(
                jax.grad(loss)(layers, images[chosen], labels[chosen]), momenta
            )
            return (optax.apply_updates(layers, updates), momenta), None

        batches = orders[:, : steps * MLP.batch_size].reshape(total, -1)
        return forward(jax.lax.scan(step, (layers, optimizer.init(layers)), batches)[0][0], held_out)

    @jax.jit
    def runs(step_sizes, *arrays):
        batch_size = len(step_sizes) if side_by_side() else None
        return jax.lax.map(lambda step_size: run(step_size, *arrays), step_sizes, batch_size=batch_size)

    return lambda: runs(jnp.array(step_sizes), *arrays)


def torch_trials(problem, step_sizes):
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    images, labels = problem.dataset.train
    held_out = np.concatenate([inputs for inputs, _ in problem.held_out.values()])
    inputs, held_out = (
        torch.tensor(each, device=device).flatten(1) / 127.5 - 1 for each in (images, held_out)
    )
    labels, steps = torch.tensor(labels, device=device).long(), len(labels) // MLP.batch_size

    def run(step_size):
        layers = [
            each for m, n in itertools.pairwise(SIZES) for each in (torch.nn.Linear(m, n), torch.nn.ReLU())
        ]
        model = torch.nn.Sequential(*layers[:-1]).to(device)
        optimizer = torch.optim.SGD(model.parameters(), step_size, 0.9)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, MLP.epochs * steps)
        for _ in range(MLP.epochs):
            for chosen in torch.randperm(len(labels), device=device).split(MLP.batch_size)[:steps]:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs[chosen]), labels[chosen]).backward()
                optimizer.step()
                schedule.step()
        with torch.no_grad():
            return model(held_out).cpu().numpy()

    return lambda: [run(step_size) for step_size in step_sizes]


def further_trials(folder, count, rounds):
    problem, step_sizes = split_data(MLP, data.load("digits")), np.geomspace(0.02, 0.2, count).tolist()
    contenders = {
        "mpjax": mpjax_trials(MLP, problem, step_sizes, folder),
        "Bare scan": bare_trials(problem, step_sizes),
    }
    if importlib.util.find_spec("torch") and jax.default_backend() != "tpu":
        contenders["PyTorch loop"] = torch_trials(problem, step_sizes)
    first = {name: seconds(trials) for name, trials in contenders.items()}
    times = median_seconds(contenders, rounds)
    print("| A further trial of `mlp` | Seconds | mpjax ÷ this | Compile, s |\n|---|---|---|---|")
    for name, time in times.items():
        compiling = max(0, first[name] - time)
        print(f"| {name} | {time / count:.4f} | {times['mpjax'] / time:.2f} | {compiling:.1f} |")
    before = peak_megabytes()
    for _ in range(3 * rounds):
        contenders["mpjax"]()
    growth = peak_megabytes() - before
    print(f"\n{3 * rounds * count} more trials raise the host's peak memory by {growth:.0f} MB.")


def cnn_trial(folder, rounds):
    images = np.random.default_rng(0).integers(256, size=CNN_IMAGES, dtype=np.uint8)
    dataset, numbers = data.from_arrays(images, np.arange(len(images)) % 10), itertools.count()
    contenders = {
        "trial": mpjax_trials(CNN, split_data(CNN, dataset), [CNN.learning_rate], folder),
        "train": lambda: train(CNN, folder / f"run{next(numbers)}", dataset=dataset, verbose=False).summary,
    }
    trial, run = median_seconds(contenders, rounds).values()
    print(f"A CNN's trial takes {trial:.2f} s, {trial / run:.2f} times its `train`.")


def programs(folder, objectives, **options):
    """Count the training programs of the tutorial's comparison, by the name that JAX reports."""
    names = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **details: names.append(details["fun_name"]) if "backend_compile" in event else None
    )
    jax.clear_caches()
    compare(grid(model="mlp", objective=objectives), folder / "programs", verbose=False, **options)
    print(f"Five methods compile {names.count('jit(run_steps)')} training programs.")


def tutorial(folder, objectives, checkouts):
    for index, checkout in enumerate(checkouts):
        out, flags = folder / f"study{index}", ["--model", "mlp", "--validation-fraction", "0.3"]
        command = [sys.executable, "-m", "mpjax", "compare", *flags, "--out", out, "--objective", *objectives]
        time = seconds(functools.partial(subprocess.check_output, command, cwd=checkout))
        trials = len((out / "results.csv").read_text(encoding="utf-8").splitlines()) - 1
        print(f"The tutorial's comparison, by {checkout.name}: {trials} trials in {time:.0f} s.")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(count: int = 0, rounds: int = 9, whole: bool = False, peer: Path | None = None) -> None:
    """Time trials.

    Args:
        count: the trials of a turn; by default 8 on a CPU and 64 on an accelerator.
        rounds: the turns that each contender takes.
        whole: also run the tutorial's whole comparison.
        peer: another checkout of mpjax, to run it too.
    """
    print(describe_machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        further_trials(folder, count or (64 if side_by_side() else 8), rounds)
        cnn_trial(folder, min(rounds, 3))
        if whole:
            (folder / "own.py").write_text(POLY)
            objectives = [f"{folder / 'own.py'}:poly(epsilon={epsilon})" for epsilon in (1, 2, 4)]
            programs(folder, objectives, confirm=2)
            tutorial(folder, objectives, [Path(__file__).resolve().parent.parent, *filter(None, [peer])])


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
