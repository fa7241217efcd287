"""The processes of a run: one, or several under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from fewsight.encoder import find_device


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """One process validates and writes the files."""
        return self.rank == 0

    def average_gradients(self, parameters: list[Tensor]) -> None:
        """Which heads an episode reaches varies, so a missing gradient counts as zero."""
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        if self.size > 1:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            total = torch.cat([gradient.flatten() for gradient in gradients])
            distributed.all_reduce(total)
            for gradient, part in zip(gradients, total.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(part.view(gradient.shape) / self.size)

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    device = find_device(device_name)
    if not distributed.is_torchelastic_launched():
        yield World(device)
        return
    if device.type == "cuda":
        device = find_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
