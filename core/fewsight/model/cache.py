"""Support images' features on disk, so that a second run embeds only what is new."""

from contextlib import suppress
from importlib.metadata import version

from safetensors import SafetensorError
from safetensors.torch import load, save

from fewsight.encoder.features import Features
from fewsight.system import cache_dir, replacing


class FeatureCache:
    """One file an image, named by its content. A cache that is damaged or read-only only costs time."""

    def __init__(self, encoder_fingerprint: str) -> None:
        # The release is part of the key because it decides how a file becomes pixels.
        self._folder = cache_dir() / "features" / f"{version('fewsight')}-{encoder_fingerprint}"

    def get(self, digest: str) -> Features | None:
        try:
            return Features(**load((self._folder / digest).read_bytes()))
        except (OSError, SafetensorError):
            return None

    def put(self, digest: str, features: Features) -> None:
        data = save({name: tensor.contiguous() for name, tensor in vars(features).items()})
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / digest) as partial:
                partial.write_bytes(data)
