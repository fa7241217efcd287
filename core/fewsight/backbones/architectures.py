"""The families of vision transformer that get the tuned paths, each described by data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fewsight.backbones.base import IMAGENET_MEAN, IMAGENET_STD


@dataclass(frozen=True)
class TextTower:
    """A transformer without a mask, whose last token is projected to the space of an image's pooled output."""

    prefix: str
    """What its weights' published names begin with."""
    names: Mapping[str, str]
    """As an architecture's, without the prefix."""
    section: str
    defaults: Mapping[str, object]
    scale: str = "logit_scale"
    bias: str = "logit_bias"

    def settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **config.get(self.section, {})}


@dataclass(frozen=True)
class Architecture:
    """How a family's published files spell out a pre-norm vision transformer. Widths come from the weights' shapes."""

    requires: Mapping[str, object]
    """What `config.json` must say. A variant with other layers must fail this."""
    names: Mapping[str, str]
    """Each part's published name; `{}` is a block's index. `ls1` and `ls2`, the layer scales, are optional.
    An image is pooled by the `cls_token` or, if there is none, by the `attention_pool`."""
    section: str | None = None
    """The key of `config.json` that holds the transformer's settings, if they are not at its top."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """The settings that `config.json` may leave out."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    text: TextTower | None = None

    def settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **config.get(self.section or "", {}), **config}

    def describes(self, config: Mapping[str, Any]) -> bool:
        return self.requires.items() <= self.settings(config).items()


_SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}
_SIGLIP_BLOCK = {
    "norm1": "encoder.layers.{}.layer_norm1",
    "query": "encoder.layers.{}.self_attn.q_proj",
    "key": "encoder.layers.{}.self_attn.k_proj",
    "value": "encoder.layers.{}.self_attn.v_proj",
    "proj": "encoder.layers.{}.self_attn.out_proj",
    "norm2": "encoder.layers.{}.layer_norm2",
    "fc1": "encoder.layers.{}.mlp.fc1",
    "fc2": "encoder.layers.{}.mlp.fc2",
}

ARCHITECTURES = {
    "dinov2": Architecture(
        requires={
            "architectures": ["Dinov2Model"],
            "hidden_act": "gelu",
            "qkv_bias": True,
            "use_swiglu_ffn": False,
        },
        defaults={"use_swiglu_ffn": False},
        names={
            "patch_embed": "embeddings.patch_embeddings.projection",
            "pos_embed": "embeddings.position_embeddings",
            "cls_token": "embeddings.cls_token",
            "norm1": "encoder.layer.{}.norm1",
            "query": "encoder.layer.{}.attention.attention.query",
            "key": "encoder.layer.{}.attention.attention.key",
            "value": "encoder.layer.{}.attention.attention.value",
            "proj": "encoder.layer.{}.attention.output.dense",
            "ls1": "encoder.layer.{}.layer_scale1.lambda1",
            "norm2": "encoder.layer.{}.norm2",
            "fc1": "encoder.layer.{}.mlp.fc1",
            "fc2": "encoder.layer.{}.mlp.fc2",
            "ls2": "encoder.layer.{}.layer_scale2.lambda1",
            "norm": "layernorm",
        },
    ),
    "siglip": Architecture(  # also SigLIP 2, but for its NaFlex models
        requires={"model_type": "siglip", "hidden_act": "gelu_pytorch_tanh"},
        section="vision_config",
        defaults=_SIGLIP_DEFAULTS,
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        names={
            "patch_embed": "vision_model.embeddings.patch_embedding",
            "pos_embed": "vision_model.embeddings.position_embedding.weight",
            **{part: f"vision_model.{name}" for part, name in _SIGLIP_BLOCK.items()},
            "norm": "vision_model.post_layernorm",
            "attention_pool": "vision_model.head",
        },
        text=TextTower(
            prefix="text_model.",
            section="text_config",
            defaults=_SIGLIP_DEFAULTS,
            names={
                "vocabulary": "embeddings.token_embedding.weight",
                "pos_embed": "embeddings.position_embedding.weight",
                **_SIGLIP_BLOCK,
                "norm": "final_layer_norm",
                "head": "head",
            },
        ),
    ),
}
