"""All that a killed run needs in order to go on."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from fewsight.backbones import is_pretrained
from fewsight.system import replacing
from fewsight_training.recipe import RecipeError
from fewsight_training.runner.history import Validation
from fewsight_training.stages.objective import Objective

_History = TypeAdapter(list[Validation])


@dataclass(frozen=True)
class Snapshot:
    path: Path
    identity: str
    """Of the run: a snapshot from other settings, data or starting weights is refused."""

    def check(self) -> None:
        if self.path.exists() and self._metadata()["identity"] != self.identity:
            raise RecipeError(
                f"{self.path} is from a run with other settings, data or starting weights. "
                "Delete it to start again, or choose another --out."
            )

    def save(self, objective: Objective, optimiser: Optimizer, history: list[Validation]) -> None:
        named = "network.backbone." if is_pretrained(objective.network.config.backbone) else ()
        tensors = {
            name: value for name, value in objective.state_dict().items() if not name.startswith(named)
        }
        for number, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{number}.{name}": value for name, value in moments.items()}
        metadata = {"identity": self.identity, "history": _History.dump_json(history).decode()}
        with replacing(self.path) as partial:
            save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial, metadata)

    def restore(self, objective: nn.Module, optimiser: Optimizer) -> list[Validation]:
        if not self.path.exists():
            return []
        tensors = load_file(self.path)
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key in [key for key in tensors if key.startswith("optimiser.")]:
            _, number, name = key.split(".")
            moments[int(number)][name] = tensors.pop(key)
        objective.load_state_dict(tensors, strict=False)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return _History.validate_json(self._metadata()["history"])

    def _metadata(self) -> dict[str, str]:
        with safe_open(self.path, "pt") as file:
            return dict(file.metadata())
