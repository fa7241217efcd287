"""From a decision's tensors to the predictions that users get."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from fewsight.episode.decide import Decision
from fewsight.episode.outcomes import Outcomes, Promise, log_odds, membership
from fewsight.episode.state import FittedState
from fewsight.images.parts import out_of
from fewsight.inference import inference
from fewsight.results import Effort, Evidence, Options, Prediction, Score
from fewsight.tasks.highlights import of_favour

_EVIDENCE = 3


@inference()
def predictions(
    state: FittedState,
    decision: Decision,
    options: Options,
    promise: Promise | None,
    effort: Effort,
    encoders: Sequence[str],
) -> list[Prediction]:
    excluded, outcomes = state.excluded(options.classes), Outcomes.of(state, decision)
    ranked = decision.probabilities.masked_fill(excluded, -1).sort(descending=True, stable=True)
    best, ranks = (part[:, : int((~excluded).sum())] for part in ranked)
    columns = (
        best[:, : options.top_k] * membership(decision.familiarity, options.unknown_below)[:, None],
        ranks[:, : options.top_k],
        decision.reliability,
        outcomes.familiarity,
        decision.close,
    )
    made = []
    for query, (probabilities, numbers, reliability, familiarity, is_close) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        scores = [Score(state.classes[number], p) for number, p in zip(numbers, probabilities, strict=True)]
        prediction = Prediction(
            label=scores[0].label,
            confidence=scores[0].probability,
            scores=scores,
            reliability=reliability if best.shape[1] > 1 else None,
            stage="local" if is_close else "global",
            unknown=familiarity < options.unknown_below,
            familiarity=familiarity,
            evidence=_evidence(state, decision.projected[query], numbers[0]),
            effort=effort,
            encoders=list(encoders),
        )
        if promise and options.max_error is not None:
            is_sure = bool(outcomes.sureness[query] >= promise.accept_from)
            prediction = replace(prediction, accepted=is_sure and not prediction.unknown)
        if promise and options.coverage is not None:
            included = ranks[query][log_odds(best[query, None])[0] >= promise.include_from]
            prediction = replace(prediction, labels=[state.classes[number] for number in included.tolist()])
        prediction = _with_regions(prediction, state, decision, query, numbers[0], options)
        if options.box and prediction.regions:
            regions = [replace(each, box=out_of(each.box, options.box)) for each in prediction.regions]
            prediction = replace(prediction, regions=regions)
        made.append(prediction)
    return made


def _with_regions(
    prediction: Prediction, state: FittedState, decision: Decision, query: int, number: int, options: Options
) -> Prediction:
    if reader := state.task.reader:
        return reader.annotate(prediction, number, decision.patch_scores[query], regions=options.regions)
    comparison, favour = decision.comparisons[query], decision.favour[query]
    if comparison and favour is not None:
        return replace(prediction, **vars(of_favour(favour if number == comparison.classes[0] else -favour)))
    return prediction


def _evidence(state: FittedState, query: Tensor, number: int) -> list[Evidence]:
    if number >= state.space.grouping.way:
        return []
    start, size = int(state.space.grouping.starts[number]), int(state.space.grouping.sizes[number])
    similarity, rows = (state.space.support[start : start + size].float() @ query).topk(min(_EVIDENCE, size))
    places = state.order[start + rows]
    columns = (places, similarity.clamp(-1, 1), state.weight[places])
    return [Evidence(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
