"""What a checkpoint is made of. Each part comes as printed (`paper`) or made for any domain (`general`)."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import ClassVar, Literal, NamedTuple

Variant = Literal["general", "paper"]


@dataclass(frozen=True)
class Config:
    """A plain dataclass, so that building a model needs no pydantic, which checks one that is read from a file."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def to_json(self) -> str:
        """Without `architecture` and `second` where they are unset, since fingerprints read this text."""
        unset = (("architecture", None), ("second", None))
        fields = asdict(self, dict_factory=lambda pairs: dict(p for p in pairs if p not in unset))
        return json.dumps(fields, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True)
class BackboneConfig(Config):
    name: str
    """`conv4`, `resnet12`, `wrn28`, or a pretrained model: a Hugging Face name or a folder."""
    revision: str | None = None
    image_size: int = field(default=224, metadata={"ge": 16, "le": 1024})
    architecture: str | None = None
    """A key of `ARCHITECTURES`, which gives a pretrained model the tuned paths. Only DINOv2 gets them without it:
    checkpoints of other models hold heads that were trained on what `HuggingFace` reads, which differs."""


@dataclass(frozen=True)
class ExtractorConfig(Config):
    variant: Variant = "general"
    bilinear: bool = True
    """Off: no 1×1 layers."""
    attention: bool = True
    """Off: average pooling."""


@dataclass(frozen=True)
class AirnConfig(Config):
    variant: Literal["general", "paper", "similarity", "attention", "mean"] = "general"
    """The last three are the paper's ablations."""
    shots: int = field(default=5, metadata={"ge": 1})
    """The one class size that the `paper` variant can weigh."""
    suspect_below: float = field(default=0.5, metadata={"ge": 0, "le": 1})
    """The significance under which the `general` variant calls an image suspect."""


@dataclass(frozen=True)
class CcmnetConfig(Config):
    variant: Variant = "general"
    context: bool = True
    """Off: the state is reset to the query at each step."""
    skip_link: bool = True


@dataclass(frozen=True)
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
    second: BackboneConfig | None = None
    """A second encoder, for the episodes that need one. It stays frozen, and no head has weights for it."""

    def __post_init__(self) -> None:
        if self.second and not self.takes_any_view:
            raise ValueError("a second encoder needs the `general` extractor, cosine and CCMNet")

    @property
    def encoders(self) -> list[str]:
        """Their names, without a publisher or a folder."""
        return [PurePath(each.name).name for each in (self.backbone, self.second) if each]

    @property
    def takes_any_view(self) -> bool:
        """Whether the heads read only cosines, so that an embedding can have more views than they were trained on."""
        variants = (self.extractor.variant, self.cosine, self.ccmnet.variant if self.ccmnet else "general")
        return "paper" not in variants and self.airn.variant != "attention"


class View(NamedTuple):
    """A stretch of an embedding: one way of looking at the image."""

    kind: str
    """What users call it. Several views may be of one kind."""
    width: int
    prior: float
    """Its weight, until an episode's support says otherwise."""
    is_optional: bool = False
    """Whether it is zero for some images. It then has a say only if the whole support has it."""
