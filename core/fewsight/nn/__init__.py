"""The small learned heads, which hold weights only, and the modules that they fit to an episode."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor, nn

from fewsight.config import CcmnetConfig, ModelConfig, View
from fewsight.nn.airn import Airn, SetAirn
from fewsight.nn.calibration import Calibrator
from fewsight.nn.ccmnet import Ccmnet, SharedGateCcmnet
from fewsight.nn.cosine import Cosine
from fewsight.nn.dn4 import AddedLocalStage
from fewsight.nn.one_shot import OneShotTemperature
from fewsight.nn.views import ViewMixer

_AIRN_ROUNDS = 3


class Heads(nn.Module):
    """All that works on embeddings, which hold the first so many of `views`.

    `widths` are the lengths of the extractor's learned views, which come first. Only they can have weights here.
    """

    def __init__(self, config: ModelConfig, widths: Sequence[int], views: Sequence[View]) -> None:
        super().__init__()
        self.config = config
        self.widths = list(widths)
        self.views: ViewMixer = (
            ViewMixer(views, may_reduce=config.takes_any_view)
            if config.cosine == "general"
            else _papers().SingleView([View("object", sum(widths), 1)], may_reduce=False)
        )
        self.airn = nn.ModuleList(_make_airn(config, sum(widths)))
        self.cosine = Cosine(config.cosine)
        self.calibrator = Calibrator(config.cosine)
        self.local = AddedLocalStage() if config.local == "general" else _papers().LocalStage()
        self.ccmnet = _make_ccmnet(config.ccmnet, sum(widths)) if config.ccmnet else None
        self.lone = OneShotTemperature(widths) if config.lone else None  # checkpoints know it by this name

    @property
    def device(self) -> torch.device:
        return self.calibrator.log_scale.device

    def summary(self, embeddings: Tensor) -> Tensor:
        """Give unit vectors for use before there is any class: the learned views, each with its prior share."""
        return self.views.by_prior(embeddings[:, : sum(self.widths)])


def _make_airn(config: ModelConfig, channels: int) -> list[Airn]:
    if config.airn.variant == "general":
        return [SetAirn() for _ in range(_AIRN_ROUNDS)]
    return [_papers().make_airn(config.airn, channels)]


def _make_ccmnet(config: CcmnetConfig, channels: int) -> Ccmnet:
    return SharedGateCcmnet(config) if config == CcmnetConfig() else _papers().make_ccmnet(config, channels)


def _papers() -> ModuleType:
    return import_module("fewsight.nn.papers")
