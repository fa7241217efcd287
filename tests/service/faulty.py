"""`fewsight`, with an encoder that raises the torch error NAME for as long as a file `fault-NAME` exists."""

from pathlib import Path

import torch

from fewsight.encoder import Encoder
from fewsight_service.cli import main

encode = Encoder._encode


def faulty(self, *arguments):
    for fault in Path().glob("fault-*"):
        error = getattr(torch, fault.name.removeprefix("fault-"))("CUDA error: injected")
        error.error_code = int(fault.read_text() or 700)  # of `cudaError_t`: an illegal address
        raise error
    return encode(self, *arguments)


if __name__ == "__main__":
    Encoder._encode = faulty
    main()
