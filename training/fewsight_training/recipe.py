"""A recipe: everything that decides a training run, as a typed TOML file."""

import tomllib
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError, field_validator

from fewsight.config import ModelConfig
from fewsight.errors import FewsightError
from fewsight_training.data.augment import Augmentation
from fewsight_training.data.config import Config
from fewsight_training.data.folders import Source
from fewsight_training.data.sampler import Shape

SHIPPED = Path(__file__).parent / "recipes"


class RecipeError(FewsightError):
    """A recipe can't be read, or doesn't suit the command."""


class Stage(Config):
    steps: PositiveInt
    optimiser: Literal["sgd", "adam"] = "adam"
    """SGD has Nesterov momentum 0.9."""
    rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    decay_every: PositiveInt | None = None
    """Multiply the rates by `decay` every so many steps. Without it they follow half a cosine."""
    decay: PositiveFloat = 0.1
    clip: PositiveFloat | None = None
    """The largest gradient norm."""
    augment: tuple[Augmentation, ...] = ()
    episodes: tuple[Shape, ...] = Field((Shape(),), min_length=1)
    """What it trains and validates on."""
    clutter: float = Field(0, ge=0, le=1)
    """The share of episodes whose subjects are made small, among patches of other images."""
    validate_every: PositiveInt = 100
    validation_episodes: PositiveInt = 200
    select_by: Literal["accuracy", "loss"] = "accuracy"


class PretrainStage(Stage):
    batch: int = Field(128, ge=2)
    episodes: tuple[Shape, ...] = Field((Shape(shot=(1, 1)),), min_length=1)


class EpisodicStage(Stage):
    episodes_per_step: PositiveInt = 1


class IcrlStage(EpisodicStage):
    backbone_rate: NonNegativeFloat = 0
    """Zero freezes the backbone. A pretrained one is always frozen."""
    extractor_rate: NonNegativeFloat | None = None
    """`rate`, if absent."""
    intra: NonNegativeFloat = 0.1
    inter: NonNegativeFloat = 0.1


class LoneStage(EpisodicStage):
    episodes: tuple[Shape, ...] = Field((Shape(way=(2, 12), shot=(1, 1), queries=6),), min_length=1)
    more_data: tuple[Source, ...] = ()
    """Sources for this stage alone: ones so hard that they teach doubt, and would spoil the other heads."""

    @field_validator("episodes")
    @classmethod
    def _are_lone(cls, shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
        if any(shape.shot != (1, 1) or shape.way[0] < 2 for shape in shapes):
            raise ValueError("each needs shot = 1, and a way of 2 or more")
        return shapes


class Recipe(Config):
    seed: int = 0
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of the backbone. `auto` is bfloat16 on a GPU that has it, and otherwise float32."""
    data: tuple[Source, ...] = Field((Source(),), min_length=1)
    """Paths are relative to `--data`. An episode is drawn from one source, each equally often."""
    model: ModelConfig
    pretrain: PretrainStage | None = None
    icrl: IcrlStage | None = None
    ipn: EpisodicStage | None = None
    lone: LoneStage | None = None

    def rooted(self, data: Path, splits: Path | None) -> "Recipe":
        def root(sources: tuple[Source, ...]) -> tuple[Source, ...]:
            return tuple(
                s.model_copy(update={"path": data / s.path, "splits": splits or s.splits}) for s in sources
            )

        lone = self.lone and self.lone.model_copy(update={"more_data": root(self.lone.more_data)})
        return self.model_copy(update={"data": root(self.data), "lone": lone})


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """`name` is a shipped recipe or a file; each override is a line of TOML, such as `icrl.steps=500`."""
    layers = [_read(name, Path()), *(_parse(line, f"--set {line}") for line in overrides)]
    try:
        return Recipe.model_validate(reduce(_merge, layers))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise RecipeError(f"The recipe {name} is not valid. {faults}") from error


def _read(name: str, beside: Path, extending: tuple[Path, ...] = ()) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = shipped.get(name, beside / name).resolve()
    if not path.is_file():
        raise RecipeError(f"There is no recipe {name}; give a TOML file, or one of {', '.join(shipped)}.")
    if path in extending:
        raise RecipeError(f"The recipe {name} extends itself.")
    table = _parse(path.read_text("utf-8-sig", errors="replace"), str(path))
    if "extends" not in table:
        return table
    return _merge(_read(str(table.pop("extends")), path.parent, (*extending, path)), table)


def _parse(text: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise RecipeError(f"{where} is not TOML (text needs quotes): {error}") from error


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merge(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }
