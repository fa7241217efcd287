"""Pretrained models' files, from the Hugging Face Hub or a folder."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from fewsight.config import BackboneConfig
from fewsight.errors import BackboneError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
IMAGE_FILES = (CONFIG, "preprocessor_config.json", WEIGHTS)
ALL_FILES = (*IMAGE_FILES, TOKENIZER, TOKENIZER_CONFIG)


def fetch(name: str, revision: str | None, files: Sequence[str] = IMAGE_FILES) -> Path:
    """The folder that holds a model. A model that is already in the cache needs no network."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        paths = [try_to_load_from_cache(name, file, revision=revision) for file in files]
        if not all(isinstance(path, str) for path in paths):
            if WEIGHTS in files:
                print(f"Downloading {name}; later starts need no network.", file=sys.stderr)
            paths = [hf_hub_download(name, file, revision=revision) for file in files]
    except Exception as error:  # the Hub's own errors, its HTTP client's, and the disk's
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BackboneError(
            f"Could not download {name} from huggingface.co ({cause}). Check the name and the connection "
            "(HTTPS_PROXY and HF_ENDPOINT are honoured), or copy ~/.cache/huggingface from a machine that has "
            "the model; HF_HOME says where to look for it."
        ) from error
    return Path(str(paths[0])).parent


@contextmanager
def reading(folder: Path, kind: str) -> Iterator[None]:
    """Raises a BackboneError if the block can't make this kind of model from the folder's files."""
    try:
        yield
    except BackboneError:
        raise
    except Exception as error:  # whatever a stranger's model raises
        raise BackboneError(
            f"The files in {folder} don't load as {kind}: {error}. If they are a damaged download, "
            "delete them and start again."
        ) from error


def read_weights(folder: Path, wanted: Callable[[str], bool]) -> dict[str, Tensor]:
    """Some of the weights, by name. They are views of the file, which stays mapped while any of them lives."""
    from safetensors import safe_open  # the encoders need only torch and NumPy

    with safe_open(folder / WEIGHTS, "pt") as file:
        return {name: file.get_tensor(name) for name in filter(wanted, file.keys())}


def read_rows(folder: Path, name: str, rows: Sequence[int]) -> list[Tensor]:
    """Copies of some rows of one weight, whose other rows stay on the disk."""
    from safetensors import safe_open

    with safe_open(folder / WEIGHTS, "pt") as file:
        weight = file.get_slice(name)
        return [weight[row : row + 1][0].clone() for row in rows]


def identify(config: BackboneConfig, folder: Path, salt: object) -> str:
    """A short digest. A pinned revision identifies a model; any other is known by its files."""
    hasher = hashlib.sha256(f"{salt} {config.to_json()}".encode())
    for name in () if config.revision else ALL_FILES:
        if (folder / name).exists():
            with (folder / name).open("rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()[:16]
