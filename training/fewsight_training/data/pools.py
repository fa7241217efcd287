"""A split held in memory, from which episodes take the backbone's output for their images."""

import hashlib
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from fewsight.backbones import Activations, Backbone
from fewsight.encoder import Encoder
from fewsight.model import Model
from fewsight.model.cache import Tensors
from fewsight.system import cache_dir, replacing
from fewsight_training.data.augment import Augmentation, augment
from fewsight_training.data.folders import ClassFolders
from fewsight_training.progress import track


@dataclass(frozen=True)
class FrozenPool:
    """For a backbone that doesn't change: each image has been embedded once."""

    members: list[Tensor]
    stored: Activations  # float16, on the CPU
    device: torch.device

    def activations(self, rows: Tensor, rng: random.Random) -> Activations:
        return Activations(*(part[rows].to(self.device).float() for part in self.stored))


@dataclass(frozen=True)
class PixelPool:
    """For a backbone that is being trained, or for augmented images."""

    members: list[Tensor]
    pixels: Tensor  # uint8, on the CPU
    backbone: Backbone
    augmentations: Collection[Augmentation]
    mixed_precision: bool

    def activations(self, rows: Tensor, rng: random.Random) -> Activations:
        device = self.backbone.mean.device
        pixels = augment(self.pixels[rows].to(device), self.augmentations, rng.getrandbits(32))
        with torch.autocast(device.type, torch.bfloat16, enabled=self.mixed_precision):
            activations = self.backbone(pixels)
        return Activations(*(part.float() for part in activations))

    @torch.no_grad()
    def frozen(self) -> FrozenPool:
        batches = torch.arange(len(self.pixels)).split(256)
        stored = _join(self.activations(rows, random.Random(0)) for rows in batches)
        return FrozenPool(self.members, stored, self.backbone.mean.device)


Pool = FrozenPool | PixelPool


def read_pixels(data: ClassFolders, size: int) -> Tensor:
    labels = track(list(data.classes), f"Reading {data.name}")
    return torch.cat([torch.from_numpy(np.stack(list(data.pixels(label, size)))) for label in labels])


def embed(
    data: ClassFolders, encoder: Encoder, backbone_fingerprint: str, *, glance: bool = False
) -> FrozenPool:
    """Through the served path. The result is kept on disk class by class, so a killed run loses little."""

    def compute(label: str) -> Tensors:
        run = encoder.activate_glance if glance else encoder.activate
        return _join(encoder.stream(run, data.pixels(label, encoder.size)))._asdict()

    salt = f"{backbone_fingerprint} {encoder.path} {data.look}" + f" {encoder.glance_size}" * glance
    stored = _join(Activations(**each) for each in _cached(data, salt, compute))
    return FrozenPool(data.members(), stored, encoder.device)


def embed_again(data: ClassFolders, model: Model) -> Tensor:  # [image, channel]
    """By the model's second encoder, and kept on disk in the same way."""
    assert model.second

    def compute(label: str) -> Tensors:
        return {"seconds": model.seconds(data.pixels(label, model.encoder.size)).cpu()}

    salt = f"{model.second.fingerprint} {model.encoder.size} {data.look}"
    return torch.cat([each["seconds"] for each in _cached(data, salt, compute)]).to(model.device)


def _cached(data: ClassFolders, salt: str, compute: Callable[[str], Tensors]) -> Iterator[Tensors]:
    folder = cache_dir() / "activations"
    folder.mkdir(parents=True, exist_ok=True)
    for label in track(list(data.classes), f"Embedding {data.name}"):
        key = hashlib.sha256(salt.encode())
        for entry in data.classes[label]:
            key.update(hashlib.sha256(entry.read()).digest())
        path = folder / f"{key.hexdigest()[:32]}.safetensors"
        if not path.exists():
            with replacing(path) as partial:
                save_file(compute(label), partial)
        yield load_file(path)


def _join(parts: Iterable[Activations]) -> Activations:
    halved = ([tensor.to("cpu", torch.float16) for tensor in part] for part in parts)
    return Activations(*map(torch.cat, zip(*halved, strict=True)))
