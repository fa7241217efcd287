"""An image's features as safetensors. The embedding and the patches are read, and so kept, apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load, save

from fewsight.encoder.features import Features


class Packed(NamedTuple):
    embedding: bytes
    patches: bytes


def pack(image: Features) -> Packed:
    return Packed(_save(image.embeddings[0]), _save(image.patches[0]))


def stack(blobs: Sequence[bytes]) -> torch.Tensor:
    """Several images' embeddings, or their patches, along a new first axis."""
    return torch.from_numpy(np.stack([load(blob)["tensor"] for blob in blobs]))


def unpack(blob: bytes) -> torch.Tensor:
    return torch.from_numpy(load(blob)["tensor"])


def _save(tensor: torch.Tensor) -> bytes:
    return save({"tensor": tensor.contiguous().numpy(force=True)})
