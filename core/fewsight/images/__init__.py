"""Bytes to upright RGB, for serving and training alike."""

from fewsight.images.decoder import Decoder, ImageLimits, Pixels, has_more_frames, resized, square
from fewsight.images.formats import IMAGE_SUFFIXES
from fewsight.images.pictures import (
    DETAILED,
    FRAME,
    PLAIN,
    PictureSize,
    is_detailed,
    is_plain_jpeg,
    media_type,
    picture_size,
)
from fewsight.images.shapes import Shape

__all__ = [
    "DETAILED",
    "FRAME",
    "IMAGE_SUFFIXES",
    "PLAIN",
    "Decoder",
    "ImageLimits",
    "PictureSize",
    "Pixels",
    "Shape",
    "has_more_frames",
    "is_detailed",
    "is_plain_jpeg",
    "media_type",
    "picture_size",
    "resized",
    "square",
]
