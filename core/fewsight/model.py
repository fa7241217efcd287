"""A checkpoint, loaded on a device and ready to use."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from fewsight.checkpoint import load_checkpoint
from fewsight.encoder import Encoder, find_device, make_encoder
from fewsight.features import Features
from fewsight.fitting import fit
from fewsight.images import Pixels
from fewsight.network import Network
from fewsight.predicting import Patches, predict
from fewsight.results import Method, Options, Prediction
from fewsight.state import State


class Model:
    """Holds weights only, so any number of threads and episodes can share one."""

    def __init__(self, network: Network, encoder: Encoder) -> None:
        self.fingerprint = network.fingerprint()
        self.backbone = network.config.backbone.name
        self.methods: tuple[Method, ...] = ("icrl", "ipn") if network.config.ccmnet else ("icrl",)
        self.encoder = encoder
        self.device: torch.device = encoder.device
        self.heads = network.heads.to(self.device)

    @classmethod
    def load(cls, checkpoint: str | Path = "default", *, device: str = "auto") -> Self:
        """`checkpoint` is `fast`, `default`, `accurate` or a path."""
        found = find_device(device)
        network = load_checkpoint(checkpoint)
        return cls(network, make_encoder(network, found))

    def embed(self, pixels: Iterable[Pixels]) -> Iterator[Features]:
        """Each image's features, in order and in flat memory."""
        for batch in self.encoder.stream(self.encoder.encode, pixels):
            yield from (batch[index : index + 1] for index in range(len(batch)))

    def fit(self, embeddings: Tensor, labels: Sequence[str]) -> State:
        return fit(self.heads, embeddings.to(self.device), labels)

    def predict(
        self, state: State, queries: Features, patches: Patches, options: Options
    ) -> list[Prediction]:
        return predict(self.heads, state, queries.to(self.device), patches, options)
