"""Bytes to upright RGB, for serving and training alike."""

from fewsight.images.decoder import IMAGE_SUFFIXES, Decoder, ImageLimits, Pixels, media_type, square

__all__ = ["IMAGE_SUFFIXES", "Decoder", "ImageLimits", "Pixels", "media_type", "square"]
