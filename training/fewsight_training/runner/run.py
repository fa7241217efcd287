"""One stage of a recipe, from checking its data to its checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from fewsight.backbones import is_pretrained
from fewsight.config import AirnConfig, ExtractorConfig, ModelConfig
from fewsight.encoder import make_encoder
from fewsight.model.checkpoint import load_checkpoint
from fewsight.model.network import Network, digest
from fewsight_training.data.folders import ClassFolders, read_split
from fewsight_training.data.pools import PixelPool, Pool, embed, read_pixels
from fewsight_training.recipe import IcrlStage, LoneStage, PretrainStage, Recipe, RecipeError, Stage
from fewsight_training.runner.loop import train
from fewsight_training.runner.snapshot import Snapshot
from fewsight_training.runner.world import World
from fewsight_training.stages.icrl import Icrl
from fewsight_training.stages.ipn import Ipn
from fewsight_training.stages.lone import Lone
from fewsight_training.stages.objective import Objective
from fewsight_training.stages.pretrain import Pretraining

StageName = Literal["pretrain", "icrl", "ipn", "lone"]

_OBJECTIVES: dict[StageName, type[Objective]] = {
    "pretrain": Pretraining,
    "icrl": Icrl,
    "ipn": Ipn,
    "lone": Lone,
}


def run_stage(name: StageName, recipe: Recipe, out: Path, init: str | None, world: World) -> Path:
    """Trains from `init`, or else from the recipe's previous stage in `out`. Gives the best checkpoint's path."""
    stage: Stage | None = getattr(recipe, name)
    if stage is None:
        raise RecipeError(f"The recipe has no [{name}] stage.")
    if is_pretrained(recipe.model.backbone) and (_trains_backbone(stage) or stage.augment):
        raise RecipeError("A pretrained backbone is embedded once: no [pretrain], backbone_rate or augment.")
    sources = recipe.data + (stage.more_data if isinstance(stage, LoneStage) else ())
    train_data = [read_split(source, "train") for source in sources]
    val_data = [read_split(source, "val") for source in sources]
    for data in val_data if name == "pretrain" else train_data + val_data:
        for shape in stage.episodes:
            shape.check(data)

    torch.manual_seed(recipe.seed)
    network = _starting_network(name, recipe, init or _previous_checkpoint(name, recipe, out))
    files = [
        (data.name, [[entry.path for entry in entries] for entries in data.classes.values()])
        for data in train_data
    ]
    identity = digest((recipe.seed, files, network.fingerprint()), stage.model_dump_json(), {})
    snapshot = Snapshot(out / f"{name}.resume", identity)
    snapshot.check()
    out.mkdir(parents=True, exist_ok=True)

    pools = _pools(network, recipe, stage, train_data, val_data, world.device)
    objective = _OBJECTIVES[name](network, stage, *pools).to(world.device)
    checkpoint = out / f"{name}.safetensors"
    train(objective, snapshot, checkpoint, recipe.seed, world)
    return checkpoint


def _trains_backbone(stage: Stage) -> bool:
    return isinstance(stage, PretrainStage) or (isinstance(stage, IcrlStage) and stage.backbone_rate > 0)


def _previous_checkpoint(name: StageName, recipe: Recipe, out: Path) -> Path | None:
    names = list(_OBJECTIVES)
    earlier = [other for other in names[: names.index(name)] if getattr(recipe, other)]
    if not earlier:
        return None
    if not (path := out / f"{earlier[-1]}.safetensors").exists():
        raise RecipeError(f"There is no {path}: run `fewsight-train {earlier[-1]}` first, or give --init.")
    return path


def _starting_network(name: StageName, recipe: Recipe, init: str | Path | None) -> Network:
    previous = load_checkpoint(init) if init else None
    config = replace(recipe.model, ccmnet=None, lone=False)
    if name == "pretrain":
        config = _mean_prototypes(config)
    if name == "ipn" and recipe.model.ccmnet is None:
        raise RecipeError("The recipe has no [model.ccmnet] for the ipn stage to train.")
    if name in ("ipn", "lone"):
        if previous is None:
            raise RecipeError(f"The {name} stage adds to a trained checkpoint: give --init.")
        config = (
            replace(previous.config, ccmnet=recipe.model.ccmnet, local=config.local)
            if name == "ipn"
            else replace(previous.config, lone=True)
        )
    network = Network(config)
    if previous:
        if previous.config.backbone != recipe.model.backbone:
            raise RecipeError(f"{init} has another backbone than the recipe: {previous.config.backbone}.")
        shapes = {key: value.shape for key, value in network.learned().items()}
        fitting = {key: value for key, value in previous.learned().items() if shapes.get(key) == value.shape}
        network.load_state_dict(fitting, strict=False)
    return network.eval()


def _mean_prototypes(config: ModelConfig) -> ModelConfig:
    return ModelConfig(
        backbone=config.backbone,
        extractor=ExtractorConfig(variant="paper", bilinear=False, attention=False),
        airn=AirnConfig(variant="mean"),
        cosine="paper",
        local="paper",
    )


def _pools(
    network: Network,
    recipe: Recipe,
    stage: Stage,
    train_data: Sequence[ClassFolders],
    val_data: Sequence[ClassFolders],
    device: torch.device,
) -> tuple[list[Pool], list[Pool]]:
    if not (_trains_backbone(stage) or stage.augment):
        encoder, fingerprint = make_encoder(network, device), network.backbone_fingerprint()
        return [embed(data, encoder, fingerprint) for data in train_data], [
            embed(data, encoder, fingerprint) for data in val_data
        ]
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    mixed = native if recipe.precision == "auto" else recipe.precision == "bfloat16"

    def pool(data: ClassFolders, *, augmented: bool) -> Pool:
        pixels = read_pixels(data, network.config.backbone.image_size)
        return PixelPool(data.members(), pixels, network.backbone, stage.augment if augmented else (), mixed)

    return [pool(data, augmented=True) for data in train_data], [
        pool(data, augmented=False) for data in val_data
    ]
