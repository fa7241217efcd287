"""The small learned parts on top of a backbone. They hold weights only, never an episode."""

from collections.abc import Sequence

from torch import nn

from fewsight.config import ModelConfig
from fewsight.heads.airn import make_airn
from fewsight.heads.calibration import Calibrator
from fewsight.heads.ccmnet import make_ccmnet
from fewsight.heads.cosine import Cosine
from fewsight.heads.dn4 import make_local_stage
from fewsight.heads.lone import LonePrior
from fewsight.heads.views import SingleView, ViewMixer


class Heads(nn.Module):
    """All that works on embeddings. `widths` are the lengths of an embedding's views."""

    def __init__(self, config: ModelConfig, widths: Sequence[int]) -> None:
        super().__init__()
        self.config = config
        self.widths = list(widths)
        self.views = ViewMixer(widths) if config.cosine == "general" else SingleView()
        self.airn = nn.ModuleList(make_airn(config.airn, sum(widths)))
        self.cosine = Cosine(config.cosine)
        self.calibrator = Calibrator(config.cosine)
        self.local = make_local_stage(config.local)
        self.ccmnet = make_ccmnet(config.ccmnet, sum(widths)) if config.ccmnet else None
        self.lone = LonePrior(widths) if config.lone else None
