"""Scores inspection on production images, through the served path, beside what one would do without it.

A set is SPLIT/<class>/<part>-<n>, with the sound images in `good`, and perhaps masks/<class>/<part>-<n>.png.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fewsight import pipeline
from fewsight.backbones.vit import VisionTransformer
from fewsight.datasets.listing import Entry
from fewsight.encoder.features import Features, quantise, scans_for
from fewsight.episode.fit import Support
from fewsight.episode.state import FittedState
from fewsight.errors import ImageError
from fewsight.images import DETAILED, Decoder, resized
from fewsight.model import Model
from fewsight.model.cache import FeatureCache
from fewsight.model.embedding import Embedded, Embedder, Query
from fewsight.results import PATCHES, Detail, Options, Prediction, Score
from fewsight.tasks import PatchReader, Task, task_for
from fewsight.tasks.inspect.normality import peak
from fewsight.tasks.inspect.task import MOST_CLASSES
from fewsight_training.data.folders import DataError, read_classes
from fewsight_training.evaluation.measures import Scores, auroc, over_episodes
from fewsight_training.progress import track

GOOD = "good"
_SHOTS = defaultdict(lambda: 5, {GOOD: 10})
_ASKED = Options(top_k=MOST_CLASSES, effort="full")

Measured = Iterator[tuple[str, float]]


class Draw(NamedTuple):
    """Places in a set."""

    support: list[int]
    queries: list[int]


def draw(entries: Sequence[Entry], seed: int) -> Draw:
    """The support comes from half of each class's parts, and every image of the other parts is a query."""
    rng, drawn = random.Random(seed), Draw([], [])
    classes: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, entry in enumerate(entries):
        classes[str(entry.label)][Path(entry.name).stem.rsplit("-", 1)[0]].append(place)
    for label, parts in classes.items():
        shuffled = rng.sample(list(parts.values()), len(parts))
        offered = [place for part in shuffled[: len(parts) // 2] for place in part]
        drawn.support.extend(rng.sample(offered, min(len(offered), _SHOTS[label])))
        drawn.queries.extend(place for part in shuffled[len(parts) // 2 :] for place in part)
    return drawn


class InspectionSet:
    """Each image is embedded once, as its stored picture, whether it is support or a query."""

    def __init__(self, model: Model, folder: Path, split: str) -> None:
        classes = read_classes(folder / split).classes
        if GOOD not in classes or len(classes) < 2:
            raise DataError(f"{folder / split} needs the class {GOOD}, and at least one other.")
        self.entries = [entry for entries in classes.values() for entry in entries]
        self._labels = [str(entry.label) for entry in self.entries]
        self._masks = [folder / "masks" / Path(entry.path).with_suffix(".png") for entry in self.entries]
        self._model, self._embedder = model, Embedder(model)
        self._plain = _readable(self._embedder.support(self.entries))
        self._framed = _readable(self._embedder.framed_support(self.entries))

    def whole_image(self, drawn: Draw) -> Measured:
        state, predictions = self._answer(drawn, task_for(), _ASKED)
        yield from self._classified(drawn, predictions, state)

    def inspected(self, drawn: Draw, detail: Detail) -> Measured:
        state, predictions = self._inspect(drawn, detail, as_likely=True)
        yield from self._classified(drawn, predictions, state)
        yield from self._on_target(drawn, [torch.tensor(each.heatmap) for each in predictions])

    def by_default(self, drawn: Draw) -> Measured:
        """With the default `normal_share`. A part passes if its `decision` is the normal class."""
        _, predictions = self._inspect(drawn, "standard", as_likely=False)
        passed = torch.tensor([each.decision == GOOD for each in predictions]).float()
        yield "good images passed", float(passed[~self._defective(drawn)].mean())
        yield "defects caught", 1 - float(passed[self._defective(drawn)].mean())

    def good_alone(self, drawn: Draw) -> Measured:
        _, predictions = self._inspect(drawn._replace(support=self._good(drawn)), "standard", as_likely=False)
        defective, unknown = self._defective(drawn), torch.tensor([each.unknown for each in predictions])
        yield "AUROC", auroc(torch.tensor([each.anomaly for each in predictions]), defective).value / 100
        yield "good images unknown", float(unknown[~defective].float().mean())
        yield "defects unknown", float(unknown[defective].float().mean())

    def unseen_kind(self, drawn: Draw, *, as_likely: bool) -> Measured:
        """With one defect class kept out of the support, which the draw decides."""
        if len(kinds := sorted(set(self._labels) - {GOOD})) > 1:
            unseen = kinds[drawn.support[0] % len(kinds)]
            support = [place for place in drawn.support if self._labels[place] != unseen]
            queries = [place for place in drawn.queries if self._labels[place] == unseen]
            _, predictions = self._inspect(Draw(support, queries), "standard", as_likely=as_likely)
            yield "unknown", fmean(each.unknown for each in predictions)
            yield "passed as good", fmean(each.decision == GOOD for each in predictions)

    def nearest_patch(self, drawn: Draw) -> Measured:
        """As AnomalyDINO does: each last-block patch's cosine distance to the nearest good one."""
        memory = torch.cat([self._last_block(place).flatten(0, 1) for place in self._good(drawn)])
        maps = [1 - (self._last_block(place) @ memory.T).amax(-1) for place in drawn.queries]
        yield (
            "AUROC",
            auroc(torch.stack([peak(each.flatten()) for each in maps]), self._defective(drawn)).value / 100,
        )
        yield from self._on_target(drawn, maps)

    def _inspect(
        self, drawn: Draw, detail: Detail, *, as_likely: bool
    ) -> tuple[FittedState, list[Prediction]]:
        """Every class may count `as_likely` as any other, which is what balanced accuracy assumes."""
        share = 1 / len(set(self._of(drawn.support))) if as_likely else None
        return self._answer(drawn, task_for(GOOD, detail, normal_share=share), replace(_ASKED, regions=True))

    def _answer(self, drawn: Draw, task: Task, options: Options) -> tuple[FittedState, list[Prediction]]:
        heads, images = self._model.heads, self._framed if task.framed else self._plain
        support = [images[place] for place in drawn.support]
        features = Features.join([image.features for image in support])
        state = pipeline.run(
            pipeline.fit(
                heads, Support(features.embeddings, self._of(drawn.support), features.dct_hashes, task)
            ),
            seconds=lambda places: self._embedder.seconds([support[at] for at in places]),
            tokens=partial(self._embedder.tokens, support),
        )
        return state, pipeline.run(
            pipeline.answer(heads, state, drawn.queries, options),
            queries=lambda places: Query.join([self._query(images[at], state.task.reader) for at in places]),
            seconds=lambda places: self._embedder.seconds([images[at] for at in places]),
            patches=lambda places: {at: features.patches[at] for at in places},
        )

    def _query(self, image: Embedded, reader: PatchReader | None) -> Query:
        """As it is served. The cached tokens do, unless the reader reduces the picture further."""
        if not reader:
            return Query(image.features)
        if reader.decode(decoder := Decoder(), image.picture) != decoder.as_stored(image.picture, DETAILED):
            return self._embedder.read(image.picture, reader)
        tokens = self._embedder.tokens([image], {0: scans_for(reader.detail, turned=False)})[0]
        return Query(image.features, reader.score(*tokens.tensors))

    def _classified(self, drawn: Draw, predictions: list[Prediction], state: FittedState) -> Measured:
        truth = self._of(drawn.queries)
        right = [each.label == label for each, label in zip(predictions, truth, strict=True)]
        of_a_defect = [_share_of_defects(each.scores) for each in predictions]
        recall = {
            label: fmean(r for r, t in zip(right, truth, strict=True) if t == label) for label in set(truth)
        }
        yield (
            "AUROC",
            auroc(torch.tensor(of_a_defect, dtype=torch.float64), self._defective(drawn)).value / 100,
        )
        yield "balanced accuracy", fmean(recall.values())
        yield "good images right", recall[GOOD]
        yield "confidence less accuracy", fmean(each.confidence for each in predictions) - fmean(right)
        yield "unknown", fmean(each.unknown for each in predictions)
        yield "support suspect", float(state.suspect.float().mean())

    def _on_target(self, drawn: Draw, maps: Sequence[Tensor]) -> Measured:
        """Whether the hottest patch is within one patch of the mask."""
        hits = []
        for place, heat in zip(drawn.queries, maps, strict=True):
            if self._labels[place] != GOOD and self._masks[place].exists():
                with Image.open(self._masks[place]) as file:
                    mask = torch.tensor(np.asarray(file.convert("L")) > 127).float()[None]
                near = F.max_pool2d(F.adaptive_max_pool2d(mask, list(heat.shape)), 3, 1, 1)
                hits.append(float(near.flatten()[heat.argmax()]))
        if hits:
            yield "on target", fmean(hits)

    @torch.no_grad()
    def _last_block(self, place: int) -> Tensor:  # [row, column, channel]
        encoder, (digest, _, picture) = self._model.encoder, self._framed[place]

        def compute() -> dict[str, Tensor]:
            if not isinstance(encoder.backbone, VisionTransformer):
                raise DataError("The nearest-patch baseline needs DINOv2, or a named `architecture`.")
            image = Decoder().decode(picture)
            pixels = torch.tensor(
                resized(image, encoder.frame(image.size, PATCHES["standard"])), device=encoder.device
            )[None]
            with torch.autocast("cuda", torch.float16, enabled=encoder.precision == "float16"):
                final = encoder.backbone.layers(pixels, whole=True)[-1]
            rows, columns = encoder.backbone.grid(pixels)
            return {"tokens": quantise(final[0, -rows * columns :].unflatten(0, (rows, columns)))}

        return F.normalize(
            FeatureCache(encoder.fingerprint).through(f"{digest}-last", compute)["tokens"].float(), dim=-1
        )

    def _of(self, places: Sequence[int]) -> list[str]:
        return [self._labels[place] for place in places]

    def _good(self, drawn: Draw) -> list[int]:
        return [place for place in drawn.support if self._labels[place] == GOOD]

    def _defective(self, drawn: Draw) -> Tensor:
        return torch.tensor([label != GOOD for label in self._of(drawn.queries)])


def score_set(data: InspectionSet, draws: int, details: Sequence[Detail]) -> dict[str, Scores]:
    """By kind of episode and measure."""
    kinds: dict[str, Callable[[Draw], Measured]] = {
        "whole image, without normal": data.whole_image,
        **{f"normal, {detail} detail": partial(data.inspected, detail=detail) for detail in details},
        "a kind of defect never shown": partial(data.unseen_kind, as_likely=True),
        "default normal_share": data.by_default,
        "default normal_share: a kind never shown": partial(data.unseen_kind, as_likely=False),
        "good images alone": data.good_alone,
        "good images alone: nearest patch": data.nearest_patch,
    }
    scores = {}
    for kind in track(list(kinds), "Scoring"):
        values = defaultdict(list)
        for seed in range(draws):
            for name, value in kinds[kind](draw(data.entries, seed)):
                values[name].append(value)
        scores[kind] = {name: over_episodes(each) for name, each in values.items()}
    return scores


def _share_of_defects(scores: Sequence[Score]) -> float:
    """Among the classes, as the scores leave some chance to an image of none."""
    defects = sum(each.probability for each in scores if each.label != GOOD)
    return defects / (sum(each.probability for each in scores) or 1)


def _readable(outcomes: Iterator[Embedded | ImageError]) -> list[Embedded]:
    images = []
    for outcome in outcomes:
        if isinstance(outcome, ImageError):
            raise outcome
        images.append(outcome)
    return images
