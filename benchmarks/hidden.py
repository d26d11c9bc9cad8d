"""What the hidden penalty adds to a training step of `vanilla`: `python benchmarks/hidden.py`."""

from _timing import describe_machine, median_seconds
from _training import mpjax_epoch, random_examples

from mpjax.training import Config

IMAGES, IMAGE_SHAPE = 512, (32, 32, 3)


def main() -> None:
    examples = random_examples(IMAGES, IMAGE_SHAPE)
    epochs = {
        "off": mpjax_epoch(Config(width=16), examples),
        "on": mpjax_epoch(Config(width=16, hidden_weight=0.3), examples),
    }
    times = median_seconds(epochs, rounds=31)
    print(f"{describe_machine()}: the penalty makes a step {times['on'] / times['off']:.3f} times as long")


if __name__ == "__main__":
    main()
