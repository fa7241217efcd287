"""The two stages of an answer, for one query of any task."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fewsight.episode.decide import Contest, local_shares
from fewsight.episode.global_stage import GlobalStage
from fewsight.episode.outcomes import Outcomes, membership
from fewsight.nn import Heads
from fewsight.portable.contents import Fit, compared
from fewsight.portable.graph import PortableGraph, Value
from fewsight.tasks.base import PatchScores


class Named(NamedTuple):
    probabilities: Value  # [query, class]: given that it is of some class
    familiarity: Value  # [query]


class Answers(NamedTuple):
    """What a task's graph gives."""

    named: Named
    outputs: dict[str, Value]  # its own


def name(
    graph: PortableGraph,
    heads: Heads,
    fit: Fit,
    embeddings: Value,
    patches: Value,
    scores: Sequence[Value] = (),
) -> Named:
    """`scores` are the fields of the query's patch scores, if its task has a reader."""
    state, stage, places = fit.state, GlobalStage.of(heads, fit.state, fit.options), compared(fit.state)
    sizes = torch.tensor(list(map(len, places)))
    starts, ends = sizes.cumsum(0) - sizes, sizes.cumsum(0)

    def of_one(fields: Sequence[Tensor]) -> list[PatchScores]:
        return [fields] if fields else []

    def globally(embeddings: Tensor, *fields: Tensor) -> list[Tensor]:
        logits, probabilities, familiarity, whole, projected = stage(embeddings, scores=of_one(fields))
        if not places:
            return [probabilities, familiarity]
        contest = Contest.of(stage, logits, fit.options.tau0)
        pair = contest.contenders.clamp_max(len(places) - 1)
        bounds = starts[pair[:, 0]], ends[pair[:, 0]], starts[pair[:, 1]], ends[pair[:, 1]]
        return [*bounds, probabilities, whole, projected, pair, contest.margin, contest.close]

    def locally(own: Tensor, first: Tensor, second: Tensor, *rest: Tensor) -> list[Tensor]:
        probabilities, whole, projected, pair, margin, close, *fields = rest
        shares = local_shares(heads, state, own[0], [first, second], margin[0])
        reshared = probabilities.scatter(1, pair, probabilities.gather(1, pair).sum() * shares[None])
        probabilities = torch.where(close[:, None], reshared, probabilities)
        return [probabilities, stage.familiarity(probabilities, whole, projected, of_one(fields))]

    first = graph.call(globally, embeddings, *scores, halve=True)
    if not places:
        return Named(*first)
    support = torch.stack([fit.patches[at] for each in places for at in each])
    sides = (
        Value(graph.apply("Slice", support, start.name, end.name), support[[0] * images], free=(0,))
        for (start, end), images in ((first[:2], 5), (first[2:4], 2))
    )
    return Named(*graph.call(locally, patches, *sides, *first[4:], *scores, halve=True))


def conclude(graph: PortableGraph, fit: Fit, named: Named, accept_from: float) -> dict[str, Value]:
    """Give the outputs that all tasks have, with the classes in the order of their labels."""
    classes, unknown_below = fit.state.classes, fit.options.unknown_below
    by_label = torch.tensor(sorted(range(len(classes)), key=classes.__getitem__))
    numbers = by_label.argsort()

    def outputs(probabilities: Tensor, familiarity: Tensor) -> list[Tensor]:
        outcomes = Outcomes.of_answers(classes, probabilities, familiarity)
        is_accepted = (familiarity >= unknown_below) & (outcomes.sureness >= accept_from)
        columns = [
            probabilities[:, by_label] * membership(familiarity, unknown_below)[:, None],
            torch.where(is_accepted, numbers[outcomes.predicted], -1),
            familiarity,
        ]
        return columns if fit.state.task.finder else [column[0] for column in columns]

    return dict(zip(("probabilities", "decision", "familiarity"), graph.call(outputs, *named), strict=True))
