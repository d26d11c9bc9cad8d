"""Images a second in mpjax's training loop, beside a plain Flax step and PyTorch eager.

All three train `vanilla` at width 32 with batch 128 and SGD with momentum, an epoch each in turn, on the
device that JAX finds. `python benchmarks/training.py [--dtype bfloat16]`; PyTorch needs the `bench` extra.
"""

import importlib.util
import os
from typing import Literal

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch some of a GPU's memory

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from _timing import describe_machine, median_seconds, seconds
from flax import nnx

from mpjax import data
from mpjax.training import Config
from mpjax.training.assembly import build_job
from mpjax.training.problem import Problem
from mpjax.training.trainer import Trainer

BATCH = 128
STAGES = [(3, 32), (32, 64), (64, 128)]


def mpjax_epoch(images, labels, dtype):
    dataset = data.from_arrays(images, labels, images[:BATCH], labels[:BATCH])
    config = Config(width=32, batch_size=BATCH, learning_rate=0.01, dtype=dtype)
    trainer = Trainer(build_job(config, Problem(dataset)))
    return lambda: trainer.run_epoch({})


def flax_epoch(images, labels, dtype):
    """The idiom of Flax's own tutorial, with the data already on the device."""
    rngs, layers = nnx.Rngs(0), []
    for inputs, outputs in STAGES:
        for channels in (inputs, outputs):
            layers += [nnx.Conv(channels, outputs, (3, 3), dtype=dtype, rngs=rngs), nnx.relu]
        layers.append(lambda maps: nnx.max_pool(maps, (2, 2), (2, 2)))
    model = nnx.Sequential(*layers, lambda maps: maps.reshape(BATCH, -1), nnx.Linear(2048, 10, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.sgd(0.01, 0.9), wrt=nnx.Param)
    batches = [
        (jnp.asarray(images[start : start + BATCH] / 127.5 - 1, dtype), jnp.asarray(labels[start:][:BATCH]))
        for start in range(0, len(labels), BATCH)
    ]

    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    return lambda: [step(model, optimizer, *batch) for batch in batches]


def torch_epoch(images, labels, dtype, channels_last):
    import torch

    layout = torch.channels_last if channels_last else torch.contiguous_format
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    torch.backends.cudnn.benchmark = True
    layers = []
    for inputs, outputs in STAGES:
        for channels in (inputs, outputs):
            layers += [torch.nn.Conv2d(channels, outputs, 3, padding=1), torch.nn.ReLU()]
        layers.append(torch.nn.MaxPool2d(2))
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(2048, 10))
    model = model.to(device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    inputs = (torch.tensor(images, device=device).permute(0, 3, 1, 2) / 127.5 - 1).contiguous(
        memory_format=layout
    )
    batches = list(zip(inputs.split(BATCH), torch.tensor(labels, device=device).split(BATCH), strict=True))

    def epoch():
        for images, labels in batches:
            with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def main(dtype: Literal["float32", "bfloat16"] = "float32", rounds: int = 15, steps: int = 0) -> None:
    count = BATCH * (steps or (4 if jax.default_backend() == "cpu" else 390))
    rng = np.random.default_rng(0)
    arguments = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8), np.arange(count) % 10, dtype
    epochs = {
        "mpjax": mpjax_epoch(*arguments),
        "Plain Flax": flax_epoch(*arguments),
    }
    if importlib.util.find_spec("torch") and jax.default_backend() != "tpu":
        peer = f"PyTorch {importlib.import_module('torch').__version__}, eager"
        epochs[peer] = torch_epoch(*arguments, channels_last=False)
        epochs[f"{peer}, channels last"] = torch_epoch(*arguments, channels_last=True)
    else:
        print("PyTorch: not run.")
    first = {name: seconds(epoch) for name, epoch in epochs.items()}
    times = median_seconds(epochs, rounds)
    print(f"{describe_machine()}, {dtype}\n")
    print("| Trainer | Images a second | mpjax's speed ÷ this | Compile, s |\n|---|---|---|---|")
    for name, time in times.items():
        compiling = max(0, first[name] - time)
        print(f"| {name} | {count / time:,.0f} | {time / times['mpjax']:.2f} | {compiling:.1f} |")


if __name__ == "__main__":
    tyro.cli(main)
