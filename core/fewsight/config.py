"""What a checkpoint is made of. Each part comes as printed (`paper`) or made for any domain (`general`)."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Variant = Literal["general", "paper"]


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class BackboneConfig(Config):
    name: str
    """`conv4`, `resnet12`, `wrn28`, or a pretrained model: a Hugging Face name or a folder."""
    revision: str | None = None
    image_size: int = Field(224, ge=16, le=1024)


class ExtractorConfig(Config):
    variant: Variant = "general"
    bilinear: bool = True
    """Off: no 1×1 layers."""
    attention: bool = True
    """Off: average pooling."""


class AirnConfig(Config):
    variant: Literal["general", "paper", "similarity", "attention", "mean"] = "general"
    """The last three are the paper's ablations."""
    shots: int = Field(5, ge=1)
    """The one class size that the `paper` variant can weigh."""
    suspect_below: float = Field(0.5, ge=0, le=1)
    """The significance under which the `general` variant calls an image suspect."""


class CcmnetConfig(Config):
    variant: Variant = "general"
    context: bool = True
    """Off: the state is reset to the query at each step."""
    skip_link: bool = True


class ModelConfig(Config):
    backbone: BackboneConfig
    extractor: ExtractorConfig = ExtractorConfig()
    airn: AirnConfig = AirnConfig()
    cosine: Variant = "general"
    local: Variant = "general"
    ccmnet: CcmnetConfig | None = None
    """Absent until `fewsight-train ipn` has trained one."""
    lone: bool = False
    """Whether `fewsight-train lone` has learned the confidence of episodes with one image a class."""
