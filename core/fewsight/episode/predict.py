"""From a decision's tensors to the predictions that users get."""

from dataclasses import replace

from torch import Tensor

from fewsight.episode.decide import Decision
from fewsight.episode.highlights import highlights, of_favour
from fewsight.episode.state import FittedState
from fewsight.results import Evidence, Options, Prediction, Score

_EVIDENCE = 3
_WHOLE_IMAGE_SHARE = (
    0.2  # of the known defects that are called unknown, those for which the whole image is the cause
)


def predictions(state: FittedState, decision: Decision, options: Options) -> list[Prediction]:
    best = decision.probabilities.sort(descending=True, stable=True)
    columns = (
        best.values[:, : options.top_k],
        best.indices[:, : options.top_k],
        decision.reliability,
        decision.familiarity,
    )
    made = []
    for query, (probabilities, numbers, reliability, familiarity) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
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
            evidence=_evidence(state, decision.projected[query], numbers[0]),
        )
        made.append(_with_regions(prediction, state, decision, query, numbers[0], options))
    return made


def _with_regions(
    prediction: Prediction, state: FittedState, decision: Decision, query: int, number: int, options: Options
) -> Prediction:
    reading, comparison, favour = (
        decision.readings[query],
        decision.comparisons[query],
        decision.favour[query],
    )
    if state.inspector and reading:
        is_normal = number == int(state.inspector.classes[0])
        familiarity = float(state.inspector.familiarity(reading, number))
        if not is_normal:
            familiarity = min(
                1, familiarity / (1 - _WHOLE_IMAGE_SHARE), prediction.familiarity / _WHOLE_IMAGE_SHARE
            )
        unknown, anomaly = familiarity < options.unknown_below, float(state.inspector.anomaly(reading))
        prediction = replace(prediction, familiarity=familiarity, unknown=unknown, anomaly=anomaly)
        if options.regions:
            return replace(
                prediction,
                **vars(highlights(state.inspector.heat(reading), has_regions=unknown or not is_normal)),
            )
    elif comparison and favour is not None:
        return replace(prediction, **vars(of_favour(favour if number == comparison.classes[0] else -favour)))
    return prediction


def _evidence(state: FittedState, query: Tensor, number: int) -> list[Evidence]:
    start, size = int(state.space.grouping.starts[number]), int(state.space.grouping.sizes[number])
    similarity, rows = (state.space.support[start : start + size].float() @ query).topk(min(_EVIDENCE, size))
    places = state.order[start + rows]
    columns = (places, similarity.clamp(-1, 1), state.weight[places])
    return [Evidence(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
