"""The loaded model, which classifiers share."""

from functools import lru_cache
from pathlib import Path

from fewsight.model import Model


def shared_model(checkpoint: str | Path, device: str) -> Model:
    return _load_model(
        checkpoint, device, Path(checkpoint).stat().st_mtime_ns if Path(checkpoint).is_file() else None
    )


@lru_cache(maxsize=1)
def _load_model(checkpoint: str | Path, device: str, saved_at: int | None) -> Model:
    """Classifiers made one after another share a model, until its file is saved anew."""
    return Model.load(checkpoint, device=device)
