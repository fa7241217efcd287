"""Pretrained models' files, from the Hugging Face Hub or a folder."""

import os
import sys
from pathlib import Path

from fewsight.errors import BackboneError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


def fetch(name: str, revision: str | None) -> Path:
    """The folder that holds a model. A model that is already in the cache needs no network."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        paths = [try_to_load_from_cache(name, file, revision=revision) for file in _FILES]
        if not all(isinstance(path, str) for path in paths):
            print(f"Downloading {name}; later starts need no network.", file=sys.stderr)
            paths = [hf_hub_download(name, file, revision=revision) for file in _FILES]
    except Exception as error:  # the Hub's own errors, its HTTP client's, and the disk's
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BackboneError(
            f"Could not download {name} from huggingface.co ({cause}). Check the name and the connection "
            "(HTTPS_PROXY and HF_ENDPOINT are honoured), or copy ~/.cache/huggingface from a machine that has "
            "the model; HF_HOME says where to look for it."
        ) from error
    return Path(str(paths[0])).parent
