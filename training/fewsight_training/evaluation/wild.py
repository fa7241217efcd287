"""Scores a domain as a user brings it: all of its classes at once, with the names that they already have."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from fewsight.datasets.words import effective_descriptions
from fewsight.model import Model
from fewsight.nn import Heads
from fewsight.nn.grouping import Grouping
from fewsight.results import Options
from fewsight_training.data.folders import DataError, read_classes
from fewsight_training.evaluation.baselines import logistic_regression, mean_prototypes
from fewsight_training.evaluation.embedded import Answers, Embedded
from fewsight_training.evaluation.measures import Scores, Tally


@dataclass(frozen=True)
class WildSet:
    name: str
    data: Embedded  # each class's support, and then each class's queries
    texts: Tensor | None  # [class, channel]: of the classes' names

    @classmethod
    def read(cls, folder: Path, model: Model, backbone_fingerprint: str) -> Self:
        support, queries = sides = [read_classes(folder / side) for side in ("support", "query")]
        if list(support.classes) != list(queries.classes):
            raise DataError(f"{folder} must have the same classes in support/ and in query/.")
        first, second = (Embedded.of(side, model, backbone_fingerprint) for side in sides)
        names = effective_descriptions(dict.fromkeys(support.classes, ""), words=True)
        return cls(str(folder), first.followed_by(second), model.texts(list(names.values())))

    def score(self, heads: Heads, shots: int, draws: int) -> Scores:
        way = len(self.data.members) // 2
        if shots > (most := min(map(len, self.data.members[:way]))):
            raise DataError(f"{self.name} has a class of only {most} support images; set --shot.")
        tally = Tally()
        for number in range(draws):
            rng = random.Random(f"{shots} {number}")
            rows = [row for members in self.data.members[:way] for row in rng.sample(members.tolist(), shots)]
            self._episode(heads, rows, rng.sample(range(way), way), tally)
        return tally.scores()

    def _episode(self, heads: Heads, rows: list[int], shuffled: list[int], tally: Tally) -> None:
        data, way = self.data, len(shuffled)
        queries, device = torch.cat(data.members[way:]), data.plain.device
        truth = torch.repeat_interleave(torch.tensor(list(map(len, data.members[way:])), device=device))
        grouping = Grouping(truth.new_full((way,), len(rows) // way))
        labels = list(map(str, grouping.index.tolist()))

        def note(name: str, answers: Answers) -> None:
            right = answers.classes == truth
            tally.rate(name, right)
            tally.rate(f"{name}: confidence less accuracy", answers.confidence - right.float())
            tally.rate(f"{name}: unknown", answers.familiarity < Options.unknown_below)
            tally.rate(f"{name}: answered at a glance", answers.glanced)
            tally.rate(f"{name}: asked the second encoder", answers.seconded)

        if rows:
            tally.rate(
                "mean prototypes", mean_prototypes(data.plain[rows], grouping, data.plain[queries]) == truth
            )
            if data.seconds is not None:
                pooled = data.seconds[:, : heads.views.second_widths[0]].float()
                guesses = logistic_regression(pooled[rows], grouping, pooled[queries])
                tally.rate("logistic regression on the second encoder", guesses == truth)
            state = data.fit(heads, rows, labels)
            note("icrl", data.ask(heads, state, rows, queries, Options()))
            others = {"icrl, effort=full": Options(effort="full")}
            for name, options in (
                others | {"ipn": Options(method="ipn")} if heads.ccmnet else others
            ).items():
                tally.rate(name, data.ask(heads, state, rows, queries, options).classes == truth)
        if self.texts is None:
            return

        def with_words(texts: Tensor) -> Answers:
            state = data.fit(
                heads, rows, labels, texts={str(number): text for number, text in enumerate(texts)}
            )
            return data.ask(heads, state, rows, queries, Options())

        note("words", with_words(self.texts))
        if rows:
            tally.rate("shuffled words", with_words(self.texts[shuffled]).classes == truth)
