"""`fewsight`, with an encoder that raises the torch error NAME for as long as a file `fault-NAME` exists.

It also lists, in `on-the-loop`, each place where the event loop computes with a tensor or reads one, which on a GPU
would make every request wait for the card.
"""

import traceback
from pathlib import Path

import torch
import uvicorn

from fewsight.encoder import Encoder
from fewsight_service.cli import main

encode, run = Encoder._encode, uvicorn.Server.run
OF_THE_HOST = {"__get__", "__len__", "dim", "size", "numel"}  # a tensor's shape and type aren't on the card


def faulty(self, *arguments):
    for fault in Path().glob("fault-*"):
        error = getattr(torch, fault.name.removeprefix("fault-"))("CUDA error: injected")
        error.error_code = int(fault.read_text() or 700)  # of `cudaError_t`: an illegal address
        raise error
    return encode(self, *arguments)


class Watch(torch.overrides.TorchFunctionMode):
    """A mode holds only for the thread that enters it."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function.__name__ not in OF_THE_HOST:
            caller = [frame for frame in traceback.extract_stack() if "/fewsight_service/" in frame.filename][
                -1
            ]
            with Path("on-the-loop").open("a") as file:
                print(f"{Path(caller.filename).name}:{caller.lineno} {function.__name__}", file=file)
        return function(*arguments, **keywords or {})


def watched(*arguments):
    Path("on-the-loop").touch()
    with Watch():
        run(*arguments)


if __name__ == "__main__":
    Encoder._encode, uvicorn.Server.run = faulty, watched
    main()
