"""`vanilla` and `resnet9` in plain Flax and in PyTorch, each with a function that trains it for an epoch."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from _training import CLASSES
from flax import nnx

from mpjax.data import Split

BATCH, STEP_SIZE, MOMENTUM = 128, 0.01, 0.9
WIDTHS = {"vanilla": 32, "resnet9": 16}
BLOCKS = [
    (3, 32),
    (32, 64),
    (64, 128),
]  # the channels into and out of each of vanilla's pairs of convolutions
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


def torch_vanilla() -> object:
    from torch import nn

    layers = []
    for inputs, outputs in BLOCKS:
        for channels in (inputs, outputs):
            layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(FEATURES, CLASSES))


def torch_resnet9() -> object:
    """It pools before BatchNorm, as ours does."""
    from torch import nn

    def block(inputs, outputs):
        pool = [nn.MaxPool2d(2)] if outputs == 2 * inputs else []
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, *pool, nn.BatchNorm2d(outputs), nn.ReLU())

    class Residual(nn.Sequential):
        def __init__(self, channels):
            super().__init__(block(channels, channels), block(channels, channels))

        def forward(self, maps):
            return maps + super().forward(maps)

    width = WIDTHS["resnet9"]
    return nn.Sequential(
        *[block(3, width), block(width, 2 * width), Residual(2 * width), block(2 * width, 4 * width)],
        *[block(4 * width, 8 * width), Residual(8 * width)],
        *[nn.MaxPool2d(4), nn.Flatten(), nn.Linear(8 * width, CLASSES)],
    )


def torch_epoch(name: str, examples: Split, dtype: str, device: str, layout: object) -> Callable:
    import torch

    torch.backends.cudnn.benchmark = True
    model = (torch_vanilla() if name == "vanilla" else torch_resnet9()).to(device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), STEP_SIZE, MOMENTUM)
    whole = len(examples.labels) // BATCH * BATCH or None
    all_images = torch.tensor(examples.images[:whole], device=device).permute(0, 3, 1, 2) / 127.5 - 1
    all_images = all_images.contiguous(memory_format=layout)
    all_labels = torch.tensor(examples.labels[:whole], device=device).long()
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
