"""A checkpoint's scores on several data sets and kinds of episode, as Markdown tables and as JSON."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from fewsight.encoder import Encoder, find_device, make_encoder
from fewsight.model import Model
from fewsight.model.checkpoint import load_checkpoint
from fewsight.results import Detail, Options
from fewsight_training.data.folders import ClassFolders
from fewsight_training.data.sampler import Shape
from fewsight_training.evaluation.embedded import Embedded
from fewsight_training.evaluation.evaluate import evaluate
from fewsight_training.evaluation.inspection import InspectionSet, score_set
from fewsight_training.evaluation.measures import Measure, Scores
from fewsight_training.evaluation.wild import WildSet
from fewsight_training.evaluation.workflow import NEEDS, score_workflow
from fewsight_training.progress import track


class Protocol(BaseModel):
    episodes: int
    seed: int
    tau0: float


class Scoreboard(BaseModel):
    model: str
    encoder: str
    protocol: Protocol
    results: dict[str, dict[str, Scores]]
    """By kind of episode, data set and measure."""

    def markdown(self) -> str:
        protocol = self.protocol
        settings = f"up to {protocol.episodes} episodes, τ0 = {protocol.tau0}"
        title = f"Checkpoint {self.model}, {self.encoder}; {settings}; in %."
        return "\n\n".join(
            [title, *(_table(kind, by_set) for kind, by_set in self.results.items() if by_set)]
        )


def score_checkpoint(
    checkpoint: str,
    sets: Sequence[ClassFolders],
    shapes: Mapping[str, Shape],
    protocol: Protocol,
    *,
    device: str,
    reference: bool,
    workflow: int = 0,
) -> Scoreboard:
    """Each set sits out the kinds of episode that it is too small for. `workflow` is the draws of its protocols."""
    network = load_checkpoint(checkpoint)
    encoder = (Encoder if reference else make_encoder)(network, find_device(device))
    heads = (model := Model(network, encoder, reference=reference)).heads
    results: dict[str, dict[str, Scores]] = {kind: {} for kind in shapes}
    for number, data in enumerate(sets, start=1):
        name = data.name if sum(other.name == data.name for other in sets) == 1 else f"{data.name} ({number})"
        embedded = Embedded.of(data, model, network.backbone_fingerprint())
        for kind in track(list(shapes), f"Scoring {data.name}"):
            if not shapes[kind].shortfall(data):
                results[kind][name] = evaluate(heads, embedded, shapes[kind], **protocol.model_dump())
        if workflow and not NEEDS.shortfall(data):
            for kind, scores in score_workflow(heads, embedded, workflow).items():
                results.setdefault(kind, {})[name] = scores
    return Scoreboard(model=network.fingerprint(), encoder=encoder.path, protocol=protocol, results=results)


def score_wild(
    checkpoint: str, folders: Sequence[Path], draws: Mapping[int, int], *, device: str
) -> Scoreboard:
    """`draws` says how many supports to draw of each size."""
    network = load_checkpoint(checkpoint)
    model = Model(network, make_encoder(network, find_device(device)))
    results: dict[str, dict[str, Scores]] = defaultdict(dict)
    for folder in folders:
        data = WildSet.read(folder, model, network.backbone_fingerprint())
        for shots in track(list(draws), f"Scoring {folder.resolve().name}"):
            results[f"{shots} a class"][folder.resolve().name] = data.score(model.heads, shots, draws[shots])
        if data.texts is not None:
            results["words alone"][folder.resolve().name] = data.score(model.heads, 0, 1)
    protocol = Protocol(episodes=max(draws.values()), seed=0, tau0=Options.tau0)
    return Scoreboard(model=model.fingerprint, encoder=model.encoder.path, protocol=protocol, results=results)


def score_inspection(
    checkpoint: str,
    folders: Sequence[Path],
    split: str,
    draws: int,
    details: Sequence[Detail],
    *,
    device: str,
) -> Scoreboard:
    model = Model.load(checkpoint, device=device)
    results: dict[str, dict[str, Scores]] = defaultdict(dict)
    for folder in folders:
        for kind, scores in score_set(InspectionSet(model, folder, split), draws, details).items():
            if scores:
                results[kind][f"{folder.resolve().name}/{split}"] = scores
    protocol = Protocol(episodes=draws, seed=0, tau0=Options.tau0)
    return Scoreboard(model=model.fingerprint, encoder=model.encoder.path, protocol=protocol, results=results)


def _table(kind: str, by_set: Mapping[str, Scores]) -> str:
    rows = [[kind, *(name.replace("|", r"\|") for name in by_set), "mean"]]
    for name in dict.fromkeys(name for scores in by_set.values() for name in scores):
        measures = [scores.get(name) for scores in by_set.values()]
        mean = fmean(measure.value for measure in measures if measure)
        rows.append([name, *map(_cell, measures), f"{mean:.2f}"])
    if len(by_set) == 1:
        rows = [row[:-1] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _cell(measure: Measure | None) -> str:
    if measure is None:
        return "–"
    return f"{measure.value:.1f}" + ("" if measure.interval is None else f" ± {measure.interval:.1f}")
