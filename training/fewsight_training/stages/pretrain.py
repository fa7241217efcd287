"""Pretraining: the backbone under a linear layer over all base classes, chosen on few-shot validation episodes."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from fewsight.backbones import Activations
from fewsight.model.network import Network
from fewsight_training.data.pools import Pool
from fewsight_training.data.sampler import SampledEpisode
from fewsight_training.recipe import PretrainStage
from fewsight_training.stages.objective import Metrics, Objective, accuracy


class Pretraining(Objective):
    stage: PretrainStage

    def __init__(
        self, network: Network, stage: PretrainStage, train: Sequence[Pool], val: Sequence[Pool]
    ) -> None:
        super().__init__(network, stage, train, val)
        self.linears = nn.ModuleList(
            nn.Linear(network.backbone.channels, len(pool.members)) for pool in train
        )
        self.labels = [torch.repeat_interleave(torch.tensor(list(map(len, pool.members)))) for pool in train]

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {
                "params": [*self.network.backbone.parameters(), *self.linears.parameters()],
                "lr": self.stage.rate,
            }
        ]

    def forward(self, rng: random.Random) -> Metrics:
        source = rng.randrange(len(self.train_pools))
        rows = torch.tensor(rng.choices(range(len(self.labels[source])), k=self.stage.batch))
        logits = self.linears[source](self.train_pools[source].activations(rows, rng).patches.mean(1))
        truth = self.labels[source][rows].to(logits.device)
        return {"loss": F.cross_entropy(logits, truth), "accuracy": accuracy(logits, truth)}

    def score(self, episode: SampledEpisode, support: Activations, queries: Activations) -> Metrics:
        """Mean prototypes."""
        prototypes = F.normalize(episode.grouping.sum(self.network.extractor(support)), dim=1)
        logits = 10 * self.network.extractor(queries) @ prototypes.T
        return {"loss": F.cross_entropy(logits, episode.truth), "accuracy": accuracy(logits, episode.truth)}
