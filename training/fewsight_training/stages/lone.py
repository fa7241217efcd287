"""The confidence of episodes with one image a class, learned alone over frozen features."""

from typing import Any

import torch
import torch.nn.functional as F

from fewsight.backbones import Activations
from fewsight.nn.space import fit_space
from fewsight_training.data.sampler import SampledEpisode
from fewsight_training.stages.objective import Metrics, Objective, accuracy


class Lone(Objective):
    def parameter_groups(self) -> list[dict[str, Any]]:
        assert self.network.heads.lone is not None
        return [{"params": list(self.network.heads.lone.parameters()), "lr": self.stage.rate}]

    def score(self, episode: SampledEpisode, support: Activations, queries: Activations) -> Metrics:
        heads, extractor = self.network.heads, self.network.extractor
        assert heads.lone is not None
        with torch.no_grad():
            embeddings = extractor(support)
            space, *_ = fit_space(heads, embeddings, episode.grouping)
            scores = space.scores(space.project(extractor(queries)))
        logits = heads.lone(embeddings) * scores
        return {"loss": F.cross_entropy(logits, episode.truth), "accuracy": accuracy(logits, episode.truth)}
