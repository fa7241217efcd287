"""What is computed of support images, on disk, so that a second run embeds only what is new."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from fewsight.system import cache_dir, replacing

Tensors = dict[str, Tensor]


class FeatureCache:
    """One file an entry, named by its image's content. A cache that is damaged or read-only only costs time."""

    def __init__(self, encoder_fingerprint: str) -> None:
        # The release is part of the key because it decides how a file becomes pixels.
        self._folder = cache_dir() / "features" / f"{version('fewsight')}-{encoder_fingerprint}"

    def get(self, key: str) -> Tensors | None:
        try:
            return load((self._folder / key).read_bytes())
        except (OSError, SafetensorError):
            return None

    def put(self, key: str, tensors: Tensors) -> Tensors:
        """Returns them as they are kept: on the CPU."""
        kept = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / key) as partial:
                partial.write_bytes(save(kept))
        return kept

    def through(self, key: str, compute: Callable[[], Tensors]) -> Tensors:
        return self.get(key) or self.put(key, compute())
