"""What a stage optimises."""

import random
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewsight.backbones import Activations
from fewsight.model.network import Network
from fewsight_training.data.domains import cluttered
from fewsight_training.data.pools import PixelPool, Pool
from fewsight_training.data.sampler import SampledEpisode, sample
from fewsight_training.recipe import EpisodicStage, Stage

Metrics = dict[str, Tensor]
"""Always `loss` and `accuracy`."""


def average(all_metrics: Iterable[Metrics]) -> Metrics:
    rows = list(all_metrics)
    return {name: torch.stack([row[name] for row in rows]).mean() for name in rows[0]}


class Objective(nn.Module):
    """Calling it gives one step's metrics. All its randomness comes from `rng`, so a run can be resumed exactly."""

    def __init__(self, network: Network, stage: Stage, train: Sequence[Pool], val: Sequence[Pool]) -> None:
        super().__init__()
        self.network = network
        self.stage = stage
        self.train_pools = train
        self.val_pools = val

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What is trained, and at what rate."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Learn what needs no gradients."""

    def score(self, episode: SampledEpisode, support: Activations, queries: Activations) -> Metrics:
        raise NotImplementedError

    def forward(self, rng: random.Random) -> Metrics:
        assert isinstance(self.stage, EpisodicStage)
        pools = rng.choices(self.train_pools, k=self.stage.episodes_per_step)
        return average(self._episode(pool, rng) for pool in pools)

    @torch.no_grad()
    def validate(self) -> Metrics:
        """On the same episodes each time."""
        pools = [pool.frozen() if isinstance(pool, PixelPool) else pool for pool in self.val_pools]
        numbers = range(self.stage.validation_episodes)
        return average(self._episode(pools[number % len(pools)], random.Random(number)) for number in numbers)

    def _episode(self, pool: Pool, rng: random.Random) -> Metrics:
        (shape,) = rng.choices(self.stage.episodes, [shape.weight for shape in self.stage.episodes])
        episode = sample(shape, pool.members, rng, self.network.backbone.mean.device)
        rows = torch.cat([episode.support, episode.queries])
        patches, summaries = activations = pool.activations(rows, rng)
        if self.stage.clutter and rng.random() < self.stage.clutter:
            others = torch.tensor([int(rng.choice(rng.choice(pool.members))) for _ in rows])
            backgrounds, widths = pool.activations(others, rng), self.network.backbone.widths
            patches, summaries = cluttered(activations, backgrounds, rng.uniform(0.3, 0.9), sum(widths[:1]))
        sizes = [len(episode.support), len(episode.queries)]
        support, queries = map(Activations, patches.split(sizes), summaries.split(sizes))
        return self.score(episode, support, queries)


def accuracy(logits: Tensor, truth: Tensor) -> Tensor:
    return (logits.argmax(1) == truth).float().mean()
