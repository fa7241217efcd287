"""The papers' backbones, which are trained from scratch: Conv-4, ResNet-12 and WRN-28-10."""

from collections.abc import Callable
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.backbones.base import Activations, Backbone, pool_map


class ConvNet(Backbone):
    def __init__(self, *layers: nn.Module, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.channels = channels

    def forward(self, pixels: Tensor) -> Activations:
        patches = pool_map(self.layers(self.normalise(pixels)))
        return Activations(patches, patches.new_zeros(len(patches), 0))


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def _normed(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, kernel), nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _normed(inputs, outputs),
            nn.LeakyReLU(0.1),
            _normed(outputs, outputs),
            nn.LeakyReLU(0.1),
            _normed(outputs, outputs),
        )
        self.shortcut = _normed(inputs, outputs, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.leaky_relu(self.body(x) + self.shortcut(x), 0.1), 2)


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU())
        self.body = nn.Sequential(
            _conv(inputs, outputs, stride=stride), nn.BatchNorm2d(outputs), nn.ReLU(), _conv(outputs, outputs)
        )
        self.shortcut = _conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        y: Tensor = self.body(activated) + (self.shortcut(activated) if self.shortcut else x)
        return y


def conv4() -> ConvNet:
    """Four 64-channel blocks. As in DN4 the last ones don't pool, which leaves a map to attend over."""
    return ConvNet(
        *(_normed(3, 64), nn.MaxPool2d(2), nn.ReLU()),
        *(_normed(64, 64), nn.MaxPool2d(2), nn.ReLU()),
        *(_normed(64, 64), nn.MaxPool2d(2), nn.ReLU()),
        *(_normed(64, 64), nn.ReLU()),
        channels=64,
    )


def resnet12() -> ConvNet:
    return ConvNet(*(ResidualBlock(*pair) for pair in pairwise((3, 64, 160, 320, 640))), channels=640)


def wrn28() -> ConvNet:
    blocks = [
        WideBlock(outputs if index else inputs, outputs, 1 if index else stride)
        for inputs, outputs, stride in ((16, 160, 1), (160, 320, 2), (320, 640, 2))
        for index in range(4)
    ]
    return ConvNet(_conv(3, 16), *blocks, nn.BatchNorm2d(640), nn.ReLU(), channels=640)


CONVNETS: dict[str, Callable[[], ConvNet]] = {"conv4": conv4, "resnet12": resnet12, "wrn28": wrn28}
