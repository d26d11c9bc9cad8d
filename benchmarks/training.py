"""Images a second in mpjax's training loop, beside PyTorch eager and, for `vanilla`, a plain Flax step.

All train with batch 128 and SGD with momentum, an epoch each in turn, on the device that JAX finds: `vanilla`
at width 32, and `resnet9` at 16. `python benchmarks/training.py`; PyTorch needs the `bench` extra.
"""

import argparse

import jax
from _peers import BATCH, STEP_SIZE, WIDTHS, flax_epoch, torch_epoch
from _timing import describe_machine, median_seconds, print_header, print_row, seconds
from _training import mpjax_epoch, random_examples, torch_device

from mpjax.training import Config


def time_model(model: str, dtype: str, steps: int, rounds: int) -> None:
    examples = random_examples(steps * BATCH)
    config = Config(model=model, width=WIDTHS[model], batch_size=BATCH, learning_rate=STEP_SIZE, dtype=dtype)
    epochs = {"mpjax": mpjax_epoch(config, examples)}
    if model == "vanilla":
        epochs["Plain Flax"] = flax_epoch(examples, dtype)
    if device := torch_device():
        import torch

        peer = f"PyTorch {torch.__version__}, eager"
        epochs[peer] = torch_epoch(model, examples, dtype, device, torch.contiguous_format)
        epochs[f"{peer}, channels last"] = torch_epoch(model, examples, dtype, device, torch.channels_last)
    first_times = {name: seconds(epoch) for name, epoch in epochs.items()}
    times = median_seconds(epochs, rounds)
    print_header(f"`{model}`", "Images a second", "mpjax's speed ÷ this", "Compile, s")
    for name, time in times.items():
        compile_time = max(0, first_times[name] - time)
        print_row(name, f"{steps * BATCH / time:,.0f}", f"{time / times['mpjax']:.2f}", f"{compile_time:.1f}")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WIDTHS, default=list(WIDTHS))
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the layers")
    parser.add_argument("--rounds", type=int, default=15, help="the epochs that each trainer is timed on")
    parser.add_argument("--steps", type=int, help="of an epoch; by default 4 on a CPU, and otherwise 390")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    options = parse_arguments(argv)
    print(f"{describe_machine()}, {options.dtype}")
    steps = options.steps or (4 if jax.default_backend() == "cpu" else 390)
    for model in options.models:
        time_model(model, options.dtype, steps, options.rounds)


if __name__ == "__main__":
    main()
