"""Keeps the decoders off standard error, which may be a JSON log. What is wrong with a file is in its ImageError."""

import ctypes
import logging
import warnings
from contextlib import suppress

from PIL import _imaging

_DISCARD = logging.NullHandler()


def silence_decoders() -> None:
    """For the whole process, since none of them can be silenced for one file."""
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).addHandler(_DISCARD)  # or else `logging` prints, where no log is set up
    # Pillow turns off libtiff's warnings, but leaves its errors to be printed.
    with suppress(AttributeError):  # a build without libtiff, or one that hides its symbols
        ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)
