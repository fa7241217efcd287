"""A checkpoint: its file, its weights, and the model that they make on a device."""

from fewsight.model.loaded import Model

__all__ = ["Model"]
