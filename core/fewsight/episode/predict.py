"""From a decision's tensors to the predictions that users get."""

from torch import Tensor

from fewsight.episode.decide import Decision
from fewsight.episode.state import FittedState
from fewsight.results import Evidence, Options, Prediction, Score

_EVIDENCE = 3


def predictions(state: FittedState, decision: Decision, options: Options) -> list[Prediction]:
    best = decision.probabilities.sort(descending=True, stable=True)
    made = []
    for projected, probabilities, numbers, reliability, familiarity in zip(
        decision.projected,
        best.values[:, : options.top_k].tolist(),
        best.indices[:, : options.top_k].tolist(),
        decision.reliability.tolist(),
        decision.familiarity.tolist(),
        strict=True,
    ):
        scores = [Score(state.classes[number], p) for number, p in zip(numbers, probabilities, strict=True)]
        prediction = Prediction(
            label=scores[0].label,
            confidence=scores[0].probability,
            scores=scores,
            reliability=reliability if len(state.classes) > 1 else None,
            stage="local" if reliability < options.tau0 else "global",
            unknown=familiarity < options.unknown_below,
            familiarity=familiarity,
            evidence=_evidence(state, projected, numbers[0]),
        )
        made.append(prediction)
    return made


def _evidence(state: FittedState, query: Tensor, number: int) -> list[Evidence]:
    start, size = int(state.space.grouping.starts[number]), int(state.space.grouping.sizes[number])
    similarity, places = (state.space.support[start : start + size].float() @ query).topk(
        min(_EVIDENCE, size)
    )
    rows = start + places
    columns = (state.order[rows], similarity.clamp(-1, 1), state.space.weight[rows])
    return [Evidence(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
