"""ICRL-Net's meta-training, with the joint loss L_cls + λ₁·L_intra + λ₂·L_inter."""

import random
from typing import Any

import torch
import torch.nn.functional as F

from fewsight.backbones import Activations
from fewsight.encoder.nuisance import Nuisance
from fewsight.nn.space import fit_space
from fewsight_training.data.sampler import SampledEpisode
from fewsight_training.recipe import IcrlStage
from fewsight_training.stages.losses import inter_class, quantile_loss
from fewsight_training.stages.objective import Metrics, Objective, accuracy


class Icrl(Objective):
    stage: IcrlStage

    def parameter_groups(self) -> list[dict[str, Any]]:
        stage, network = self.stage, self.network
        extractor_rate = stage.rate if stage.extractor_rate is None else stage.extractor_rate
        rates = {
            network.backbone: stage.backbone_rate,
            network.extractor: extractor_rate,
            network.heads: stage.rate,
        }
        return [{"params": list(part.parameters()), "lr": rate} for part, rate in rates.items() if rate]

    @torch.no_grad()
    def prepare(self) -> None:
        """Fit the prior metric, in closed form. Each source counts alike, however much its classes vary."""
        extractor = self.network.extractor
        if self.network.config.extractor.variant != "general":
            return
        by_source = []
        for pool in self.train_pools:
            classes = (
                extractor.views(pool.activations(rows[:100], random.Random(0))) for rows in pool.members
            )
            residuals = [torch.cat([x - x.mean(0) for x in view]) for view in zip(*classes, strict=True)]
            by_source.append([r.T @ r / r.square().sum().clamp_min(1e-12) for r in residuals])
        for metric, scatters in zip(extractor.metrics, zip(*by_source, strict=True), strict=True):
            assert isinstance(metric, Nuisance)
            metric.fit(torch.stack(scatters).mean(0))

    def score(self, episode: SampledEpisode, support: Activations, queries: Activations) -> Metrics:
        config, extractor = self.network.config, self.network.extractor
        space, *_ = fit_space(self.network.heads, extractor(support), episode.grouping)
        projected = space.project(extractor(queries))
        logits = space.logits(projected)
        losses = {
            "cls": F.cross_entropy(logits, episode.truth),
            "intra": self.stage.intra * F.cross_entropy(space.logits(space.support), episode.grouping.index),
            "inter": self.stage.inter * inter_class(space.prototypes),
            # The rest are not the paper's. Each teaches one head, and none reaches the backbone.
            "familiarity": quantile_loss(
                space.calibration.quantiles, space.scores(projected).detach().amax(1)
            ),
        }
        if config.airn.variant == "general":
            losses["significance"] = F.binary_cross_entropy(space.significance, episode.clean.float())
        return {
            "loss": torch.stack(list(losses.values())).sum(),
            "accuracy": accuracy(logits, episode.truth),
            **losses,
        }
