"""Makes the file: the task's graph, the threshold that its own answers on the holdout support, and the metadata."""

import hashlib
import json
import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from onnx import ModelProto, helper

from fewsight.encoder.sessions import onnx_runtime
from fewsight.episode.outcomes import Outcomes, Promise
from fewsight.episode.state import FittedState
from fewsight.errors import CheckpointError, CodedError
from fewsight.images import DETAILED, Decoder
from fewsight.images.parts import out_of
from fewsight.images.reading import Reading
from fewsight.inference import inference
from fewsight.measure.counting import labels_found
from fewsight.measure.promise import promise
from fewsight.model.checkpoint import load_checkpoint
from fewsight.model.network import Network
from fewsight.portable import inspection, objects
from fewsight.portable.contents import Fit, HeldOut, Source
from fewsight.portable.deciding import Answers, conclude, name
from fewsight.portable.embedding import Encoders
from fewsight.portable.framing import in_pixels, part, size_of
from fewsight.portable.graph import Value
from fewsight.portable.towers import TowerGraph
from fewsight.system import cpu_count

FORMAT_VERSION = 1
_TRACING = threading.Lock()  # torch's tracer changes settings of the whole process


@inference()
def export(source: Source, fit: Fit, holdout: Iterable[HeldOut]) -> bytes:
    """`holdout` is read only under `max_error`, and must hold no leaks."""
    network = load_checkpoint(source.checkpoint)
    if network.fingerprint() != source.fingerprint:
        raise CheckpointError(f"The checkpoint {source.checkpoint} has changed since it was loaded.")
    # A copy, since tracing leaves stand-ins in whatever a module caches.
    fit = fit._replace(state=FittedState.from_bytes(fit.state.to_bytes()))
    graph, reading = TowerGraph(is_int8=source.precision == "int8"), _reading(network, fit)
    with _TRACING:
        named, own = _answers(graph, network, fit, reading)
    made = Promise(-math.inf)
    if fit.options.max_error is not None:
        made = promise(
            _outcomes(graph.model(named._asdict() | own), fit.state, reading, holdout), fit.options
        )
    if made.warnings:  # a model that decides nothing is of no use
        raise CodedError(made.warnings[0].code, made.warnings[0].message)
    with _TRACING:
        model = graph.model(conclude(graph, fit, named, made.accept_from) | own)
    described = {
        "labels": sorted(fit.state.classes),
        "metadata": source.metadata,
        "task": source.task,
        "method": fit.options.method,
        "unknown_below": fit.options.unknown_below,
        "max_error": fit.options.max_error,
        "episode": source.episode,
        "version": source.version,
        "fingerprint": source.fingerprint,
        "reading": reading._asdict(),
    }
    return _sealed(model, described)


def _reading(network: Network, fit: Fit) -> Reading:
    task = fit.state.task
    shares = zip(network.heads.views.views, task.space.mix.shares, strict=False)
    is_deep = any(view.is_optional and share > 0 for view, share in shares) or task.reads_levels
    own = task.finder or task.reader
    seen_as = own.seen_as if own else (DETAILED, DETAILED.pixels)
    return Reading(*seen_as, fit.options.box, is_deep)


def _answers(graph: TowerGraph, network: Network, fit: Fit, reading: Reading) -> Answers:
    heads, encoders = network.heads, Encoders(graph, network, fit.state)
    image = graph.input(Value("image", torch.zeros(61, 83, 3, dtype=torch.uint8), free=(0, 1)))
    box = reading.crop and graph.input(Value("box", torch.tensor(reading.crop)), is_optional=True)
    levels = (
        [graph.input(Value("levels", torch.full([4], math.nan)), is_optional=True)] if reading.is_deep else []
    )
    if box:
        image = part(graph, image, *graph.call(lambda image, box: in_pixels(box, size_of(image)), image, box))
    if fit.state.task.reader:
        return inspection.build(graph, heads, fit, encoders, image, *levels)
    if not fit.state.task.finder:
        embeddings, patches = graph.call(encoders.of_square, image, *levels)
        return Answers(name(graph, heads, fit, embeddings, patches), {})
    named, own = objects.build(graph, heads, fit, encoders, image, *levels)
    if box:  # in fractions of the whole image
        (own["boxes"],) = graph.call(
            lambda boxes, box: [box[:2].repeat(2) + boxes * (box[2:] - box[:2]).repeat(2)], own["boxes"], box
        )
    return Answers(named, own)


def _outcomes(
    model: ModelProto, state: FittedState, reading: Reading, holdout: Iterable[HeldOut]
) -> Outcomes:
    """Of frames, only the objects that were both marked and found count, as in an evaluation."""
    run, decoder, parts = onnx_runtime(model.SerializeToString(), cpu_count()), Decoder(), [Outcomes.none()]
    for picture, truth in holdout:
        probabilities, familiarity, *own = map(
            torch.from_numpy, run(reading.inputs(decoder, picture, is_cut=True))
        )
        if isinstance(truth, str):
            labels = [truth]
        else:
            labels = labels_found([out_of(box, reading.crop) for box in own[0].tolist()], truth)
        outcomes = Outcomes.of_answers(state.classes, probabilities, familiarity, labels)
        parts.append(outcomes[torch.tensor(list(map(bool, labels)), dtype=torch.bool)])
    return Outcomes.join(parts)


def _sealed(model: ModelProto, described: Mapping[str, Any]) -> bytes:
    """Text is stored as it is, and other values as JSON. The file ends with its format, and the SHA-256 of the rest."""
    entries = {key: value for key, value in described.items() if value is not None}
    entries |= {"fewsight_format": FORMAT_VERSION, "sha256": "0" * 64}
    helper.set_model_props(
        model, {key: value if isinstance(value, str) else json.dumps(value) for key, value in entries.items()}
    )
    body: bytes = model.SerializeToString()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()
