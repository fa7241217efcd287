"""IPN's training: CCMNet alone, over frozen features."""

from typing import Any

import torch
import torch.nn.functional as F

from fewsight.backbones import Activations
from fewsight.nn.space import fit_space
from fewsight_training.data.sampler import SampledEpisode
from fewsight_training.stages.losses import pair_loss
from fewsight_training.stages.objective import Metrics, Objective, accuracy


class Ipn(Objective):
    def parameter_groups(self) -> list[dict[str, Any]]:
        assert self.network.heads.ccmnet is not None
        return [{"params": list(self.network.heads.ccmnet.parameters()), "lr": self.stage.rate}]

    def score(self, episode: SampledEpisode, support: Activations, queries: Activations) -> Metrics:
        heads, extractor = self.network.heads, self.network.extractor
        assert heads.ccmnet is not None
        with torch.no_grad():
            space, *_ = fit_space(heads, extractor(support), episode.grouping)
            projected = space.project(extractor(queries))
            cosine_logits = space.logits(projected)
            memory = space.memory(torch.arange(space.grouping.way, device=projected.device))
        pairs = heads.ccmnet(projected, memory, space.calibration.scale)
        logits = heads.ccmnet.class_logits(pairs, memory, cosine_logits)
        if heads.ccmnet.config.variant == "paper":
            loss = pair_loss(pairs, episode.truth, memory.weights > 0)
        else:  # τ and the confidence need calibrated class probabilities, which a loss on pairs doesn't give
            loss = F.cross_entropy(logits, episode.truth)
        return {"loss": loss, "accuracy": accuracy(logits, episode.truth)}
