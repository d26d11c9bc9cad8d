"""Images a second in mpjax's training loop, beside a plain Flax step and PyTorch eager.

All three train `vanilla` at width 32 with batch 128 and SGD with momentum, an epoch each in turn, on the
device that JAX finds. `python benchmarks/training.py [--dtype bfloat16]`; PyTorch needs the `bench` extra.
"""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from _timing import describe_machine, median_seconds, print_header, print_row, seconds
from _training import CLASSES, mpjax_epoch, random_examples, torch_device
from flax import nnx

from mpjax.data import Split
from mpjax.training import Config

BATCH, STEP_SIZE, MOMENTUM = 128, 0.01, 0.9
BLOCKS = [(3, 32), (32, 64), (64, 128)]  # the channels into and out of each pair of convolutions
FEATURES = 4 * 4 * 128  # after the last block


def flax_epoch(examples: Split, dtype: str) -> Callable:
    """Return a function that trains an epoch as Flax's tutorial does, with the data already on the device."""
    rngs, layers = nnx.Rngs(0), []
    for inputs, outputs in BLOCKS:
        for channels in (inputs, outputs):
            layers += [nnx.Conv(channels, outputs, (3, 3), dtype=dtype, rngs=rngs), nnx.relu]
        layers.append(lambda maps: nnx.max_pool(maps, (2, 2), (2, 2)))
    layers += [lambda maps: maps.reshape(BATCH, FEATURES), nnx.Linear(FEATURES, CLASSES, rngs=rngs)]
    model = nnx.Sequential(*layers)
    optimizer = nnx.Optimizer(model, optax.sgd(STEP_SIZE, MOMENTUM), wrt=nnx.Param)
    batches = []
    for start in range(0, len(examples.labels), BATCH):
        images, labels = examples.images[start : start + BATCH], examples.labels[start : start + BATCH]
        batches.append((jnp.asarray(images / 127.5 - 1, dtype), jnp.asarray(labels)))

    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    return lambda: [step(model, optimizer, *batch) for batch in batches]


def torch_epoch(examples: Split, dtype: str, device: str, layout: object) -> Callable:
    import torch

    torch.backends.cudnn.benchmark = True
    layers = []
    for inputs, outputs in BLOCKS:
        for channels in (inputs, outputs):
            layers += [torch.nn.Conv2d(channels, outputs, 3, padding=1), torch.nn.ReLU()]
        layers.append(torch.nn.MaxPool2d(2))
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(FEATURES, CLASSES))
    model = model.to(device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), STEP_SIZE, MOMENTUM)
    all_images = torch.tensor(examples.images, device=device).permute(0, 3, 1, 2) / 127.5 - 1
    all_images = all_images.contiguous(memory_format=layout)
    all_labels = torch.tensor(examples.labels, device=device)
    batches = list(zip(all_images.split(BATCH), all_labels.split(BATCH), strict=True))

    def epoch():
        for images, labels in batches:
            with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the layers")
    parser.add_argument("--rounds", type=int, default=15, help="the epochs that each trainer is timed on")
    parser.add_argument("--steps", type=int, help="of an epoch; by default 4 on a CPU, and otherwise 390")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    dtype, steps = options.dtype, options.steps
    print(f"{describe_machine()}, {dtype}")
    if steps is None:
        steps = 4 if jax.default_backend() == "cpu" else 390
    examples = random_examples(steps * BATCH)
    config = Config(width=32, batch_size=BATCH, learning_rate=STEP_SIZE, dtype=dtype)
    epochs = {"mpjax": mpjax_epoch(config, examples), "Plain Flax": flax_epoch(examples, dtype)}
    device = torch_device()
    if device is not None:
        import torch

        peer = f"PyTorch {torch.__version__}, eager"
        epochs[peer] = torch_epoch(examples, dtype, device, torch.contiguous_format)
        epochs[f"{peer}, channels last"] = torch_epoch(examples, dtype, device, torch.channels_last)
    first_times = {name: seconds(epoch) for name, epoch in epochs.items()}
    times = median_seconds(epochs, options.rounds)
    print_header("Trainer", "Images a second", "mpjax's speed ÷ this", "Compile, s")
    for name, time in times.items():
        compile_time = max(0, first_times[name] - time)
        print_row(name, f"{steps * BATCH / time:,.0f}", f"{time / times['mpjax']:.2f}", f"{compile_time:.1f}")


if __name__ == "__main__":
    main()
