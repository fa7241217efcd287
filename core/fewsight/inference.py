"""The mode in which answers are computed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def inference() -> Iterator[None]:
    """Compute without gradients, and in the tensors' own types, even inside a host program's `torch.autocast`."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
