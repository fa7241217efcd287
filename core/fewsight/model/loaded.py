"""A checkpoint, loaded on a device and ready to use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from fewsight import pipeline
from fewsight.encoder import Encoder, find_device, make_encoder
from fewsight.encoder.devices import allocating
from fewsight.encoder.features import Features, Pixels
from fewsight.encoder.second import SecondEncoder
from fewsight.encoder.text import TextEncoder, has_text
from fewsight.episode.fit import Support, fit
from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.model.network import Network, digest
from fewsight.results import Method, Options, Prediction
from fewsight.tasks import Task, task_for
from fewsight.tasks.base import PatchScores


class Model:
    """Holds weights only, so any number of threads and episodes can share one."""

    def __init__(self, network: Network, encoder: Encoder, *, reference: bool = False) -> None:
        """With `reference`, the second encoder runs in float32."""
        self.fingerprint = network.fingerprint()
        self.backbone = network.config.backbone.name
        self.methods: tuple[Method, ...] = ("icrl", "ipn") if network.config.ccmnet else ("icrl",)
        self.encoder = encoder
        self.device: torch.device = encoder.device
        self.heads = network.heads.to(self.device)
        config = network.config.second
        self.second = SecondEncoder(config, self.device, "float32" if reference else None) if config else None
        self.text = TextEncoder(config, self.device) if config and has_text(config) else None
        self.has_words = self.text is not None
        towers = digest([each.fingerprint for each in (self.second, self.text) if each], None, {})
        self.state_key = f"{self.fingerprint}-{encoder.precision}" + f"-{towers}" * bool(self.second)
        """Names the states that this model fits, which also depend on its features' precision."""

    @classmethod
    @inference()
    def load(cls, checkpoint: str | Path = "default", *, device: str = "auto") -> Self:
        """`checkpoint` is `fast`, `default`, `accurate` or a path."""
        from fewsight.model.checkpoint import load_checkpoint  # only a file needs pydantic

        found = find_device(device)
        network = load_checkpoint(checkpoint)
        with allocating(found, "the model"):
            model = cls(network, make_encoder(network, found))
            model.warm_up()
        return model

    def warm_up(self) -> None:
        """Run every step once, on this thread. CUDA loads its linear algebra on first use, and two first uses race."""
        size = self.encoder.size
        noise = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
        features = self.encoder.encode(list(noise))[[0, 1, 0, 1]]
        state = fit(self.heads, Support(features.embeddings, "aabb"))
        for method in self.methods:
            self.predict(state, features[:1], features.patches.__getitem__, Options(method=method, tau0=1e9))

    def embed(self, pixels: Iterable[Pixels], *, to_keep: bool = False) -> Iterator[Features]:
        """Each image's features, in order and in flat memory."""
        for batch in self.encoder.stream(
            self.encoder.encode_to_keep if to_keep else self.encoder.encode, pixels
        ):
            yield from (batch[index : index + 1] for index in range(len(batch)))

    @inference()
    def vector(self, image: Features) -> list[float]:
        """Of unit length, for use outside any episode: a dot product says how alike two images are."""
        unit = self.heads.summary(image.embeddings.float().cpu())
        return [round(value, 6) for value in unit[0].tolist()]

    def seconds(self, pixels: Iterable[Pixels]) -> Tensor:  # [image, channel]
        """The second encoder's embeddings."""
        assert self.second
        return torch.cat(list(self.second.stream(self.second.embed, pixels)))

    def texts(self, descriptions: Sequence[str]) -> Tensor | None:  # [description, channel]
        return self.text(descriptions) if self.text and descriptions else None

    def fit(
        self,
        embeddings: Tensor,
        labels: Sequence[str],
        dct_hashes: Tensor | None = None,
        task: Task | None = None,
        **more: Any,
    ) -> FittedState:
        """Fit an episode once, for a caller that has at hand all that a `Support` holds."""
        return fit(self.heads, Support(embeddings, labels, dct_hashes, task or task_for(), **more))

    def predict(
        self,
        state: FittedState,
        queries: Features,
        patches: Callable[[int], Tensor],
        options: Options,
        patch_scores: Sequence[PatchScores] = (),
        seconds: Tensor | None = None,
    ) -> list[Prediction]:
        """Answer from the last look, for a caller that has the support's `patches` at hand, by their places."""
        return pipeline.run(
            pipeline.answer(self.heads, state, list(range(len(queries))), replace(options, effort="full")),
            queries=lambda _: (queries, patch_scores),
            seconds=lambda _: cast(Tensor, seconds),
            patches=lambda places: {at: patches(at) for at in places},
        )
