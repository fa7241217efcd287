"""IPN's training: CCMNet alone, over frozen features."""

from typing import Any

import torch
import torch.nn.functional as F

from fewsight.backbones import Activations
from fewsight.fitting import fit_grouped
from fewsight_training.losses import pair_loss
from fewsight_training.objective import Metrics, Objective, accuracy
from fewsight_training.sampler import Episode


class Ipn(Objective):
    def parameter_groups(self) -> list[dict[str, Any]]:
        assert self.network.heads.ccmnet is not None
        return [{"params": list(self.network.heads.ccmnet.parameters()), "lr": self.stage.rate}]

    def score(self, episode: Episode, support: Activations, queries: Activations) -> Metrics:
        heads, extractor = self.network.heads, self.network.extractor
        assert heads.ccmnet is not None
        with torch.no_grad():
            fit, _ = fit_grouped(heads, extractor(support), episode.grouping)
            projected = fit.project(extractor(queries))
            cosine_logits = fit.calibration.scale * fit.calibration.scores(projected @ fit.prototypes.T)
            memory = fit.memory(torch.arange(fit.grouping.way, device=projected.device))
        pairs = heads.ccmnet(projected, memory, fit.calibration.scale)
        logits = heads.ccmnet.class_logits(pairs, memory, cosine_logits)
        if heads.ccmnet.config.variant == "paper":
            loss = pair_loss(pairs, episode.truth, memory.weights > 0)
        else:  # τ and the confidence need calibrated class probabilities, which a loss on pairs doesn't give
            loss = F.cross_entropy(logits, episode.truth)
        return {"loss": loss, "accuracy": accuracy(logits, episode.truth)}
