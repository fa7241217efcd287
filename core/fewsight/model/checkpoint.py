"""The checkpoint format: one safetensors file whose metadata holds a format version, the config and a checksum."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewsight.config import ModelConfig
from fewsight.errors import CheckpointError
from fewsight.model.network import Network, digest
from fewsight.system import replacing

FORMAT_VERSION = 2
SHIPPED = {
    name: Path(__file__).parents[1] / "checkpoints" / f"{name}.safetensors"
    for name in ("fast", "default", "accurate")
}


def save_checkpoint(network: Network, path: Path) -> None:
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.learned().items()}
    config = network.config.to_json()
    metadata = {
        "fewsight_format": str(FORMAT_VERSION),
        "config": config,
        "checksum": digest(config, None, weights),
    }
    with replacing(path) as partial:
        partial.write_bytes(save(weights, metadata))


def load_checkpoint(checkpoint: str | Path) -> Network:
    """From a path, or the name of a shipped checkpoint. Fetches a pretrained backbone that isn't cached."""
    path = SHIPPED.get(checkpoint, Path(checkpoint)) if isinstance(checkpoint, str) else checkpoint
    if not path.is_file():
        raise CheckpointError(
            f"There is no checkpoint file {path}; give a file, or one of {', '.join(SHIPPED)}."
        )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise CheckpointError(f"{path} is damaged, or is not a checkpoint ({error}).") from error

    version = metadata.get("fewsight_format", "")
    if not version.isdecimal():
        raise CheckpointError(f"{path} is not a Fewsight checkpoint; `fewsight-train` makes those.")
    if int(version) > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade Fewsight."
        )
    if digest(metadata.get("config"), None, weights) != metadata.get("checksum"):
        raise CheckpointError(f"{path} is damaged: its content doesn't match its checksum.")
    try:
        network = Network(TypeAdapter(ModelConfig).validate_json(metadata["config"]))
    except ValidationError as error:
        setting = ".".join(map(str, error.errors()[0]["loc"]))
        raise CheckpointError(
            f"{path} sets {setting} as only a newer release can: upgrade Fewsight."
        ) from error

    if int(version) == 1:
        weights = _from_format_1(weights)
    if {name: w.shape for name, w in weights.items()} != {
        name: w.shape for name, w in network.learned().items()
    }:
        raise CheckpointError(
            f"The weights in {path} don't fit its backbone, {network.config.backbone.name}."
        )
    network.load_state_dict(weights, strict=False)
    return network.eval()


def _from_format_1(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """It also has weights that guess the views' shares and the logits' scale, which each episode fits for itself."""
    return {
        name: weight[1:] if name.startswith("heads.calibrator.confidence.4.") else weight
        for name, weight in weights.items()
        if not name.startswith("heads.views.")
    }
