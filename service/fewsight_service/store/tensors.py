"""An image's features as safetensors. Parts that are read apart are kept apart."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from fewsight.encoder.features import Features, FrameTokens


def pack_features(image: Features) -> dict[str, bytes]:
    assert image.dct_hashes is not None
    glance = {} if image.glances is None else {"glance": image.glances[0]}
    return {
        "embedding": _save(tensor=image.embeddings[0], dct_hash=image.dct_hashes[0], **glance),
        "patches": _save(tensor=image.patches[0]),
    }


def pack_second(embedding: Tensor) -> dict[str, bytes]:
    return {"embedding": _save(tensor=embedding[0])}


def pack_scan(scan: Mapping[str, Tensor]) -> dict[str, bytes]:
    return {"tokens": _save(**scan)}


def unpack_scan(blob: bytes) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in load(blob).items()}


def pack_frame(scanned: FrameTokens) -> dict[str, bytes]:
    return {
        "tokens": _save(tensor=scanned.tokens, cells=scanned.cells, pixels=torch.tensor([scanned.pixels]))
    }


def frame(blob: bytes) -> FrameTokens:
    parts = load(blob)
    return FrameTokens(
        torch.from_numpy(parts["tensor"]), torch.from_numpy(parts["cells"]), int(parts["pixels"][0])
    )


def embeddings_and_hashes(blobs: Sequence[bytes]) -> tuple[Tensor, Tensor]:
    if not (images := list(map(load, blobs))):
        return torch.zeros(0, 0), torch.zeros(0, 0, 0)
    embeddings, dct_hashes = (
        torch.from_numpy(np.stack([image[name] for image in images])) for name in ("tensor", "dct_hash")
    )
    return embeddings, dct_hashes


def seconds(blobs: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.stack([load(blob)["tensor"] for blob in blobs]))


def glances(blobs: Sequence[bytes]) -> Tensor | None:
    """None if their encoder, or their view, has no glance."""
    found = [load(blob).get("glance") for blob in blobs]
    return None if any(each is None for each in found) else torch.from_numpy(np.array(found))


def unpack(blob: bytes) -> Tensor:
    return torch.from_numpy(load(blob)["tensor"])


def _save(**tensors: Tensor) -> bytes:
    return save({name: tensor.contiguous().numpy(force=True) for name, tensor in tensors.items()})
