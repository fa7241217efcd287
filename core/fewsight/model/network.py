"""Every weight of a checkpoint: the backbone, the extractor and the heads."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fewsight.backbones import Backbone, is_pretrained, load_backbone
from fewsight.config import ModelConfig
from fewsight.encoder.bilinear import Extractor
from fewsight.model.views import views_of
from fewsight.nn import Heads

# Caches are keyed by fingerprint. Raise one of these when the same weights would give another result.
_BACKBONE_REVISION = 5
_FEATURES_REVISION = 8
_STATE_REVISION = 11


class Network(nn.Module):
    def __init__(self, config: ModelConfig, backbone: Backbone | None = None) -> None:
        """With the backbone that `config` names, unless one is given."""
        super().__init__()
        self.config = config
        self.backbone = backbone or load_backbone(config.backbone)
        self.extractor = Extractor(
            config.extractor, self.backbone.channels, self.backbone.widths, sees_more=config.takes_any_view
        )
        self.heads = Heads(config, self.extractor.widths, views_of(config, self.extractor))

    def learned(self) -> dict[str, Tensor]:
        """The weights that a checkpoint holds: all but a pretrained backbone's."""
        named = is_pretrained(self.config.backbone)
        return {
            key: value
            for key, value in self.state_dict().items()
            if not (named and key.startswith("backbone."))
        }

    def backbone_fingerprint(self) -> str:
        """A pinned revision identifies a backbone; any other is known by its weights."""
        config = self.config.backbone
        return digest(
            _BACKBONE_REVISION, config.to_json(), {} if config.revision else self.backbone.state_dict()
        )

    def encoder_fingerprint(self) -> str:
        salt = f"{_FEATURES_REVISION} {self.extractor.sees_more} {self.backbone_fingerprint()}"
        return digest(salt, self.config.extractor.to_json(), self.extractor.state_dict())

    def fingerprint(self) -> str:
        return digest(
            f"{_STATE_REVISION} {self.encoder_fingerprint()}", self.config.to_json(), self.heads.state_dict()
        )


def digest(salt: object, config: str | None, weights: Mapping[str, Tensor]) -> str:
    hasher = hashlib.sha256(f"{salt} {config or ''}".encode())
    for name, tensor in sorted(weights.items()):
        hasher.update(name.encode())
        hasher.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()[:16]
