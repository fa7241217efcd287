"""Drawn images to try Fewsight on."""

from fewsight_service.example.parts import PATHS, draw

__all__ = ["PATHS", "draw"]
