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
from fewsight.images.reading import Reading
from fewsight.inference import inference
from fewsight.measure.promise import promise
from fewsight.model.checkpoint import load_checkpoint
from fewsight.portable import classify
from fewsight.portable.contents import Fit, HeldOut, Source
from fewsight.portable.deciding import conclude, name
from fewsight.portable.framing import cut
from fewsight.portable.graph import Value
from fewsight.portable.towers import TowerGraph
from fewsight.system import cpu_count

FORMAT_VERSION = 1
_TRACING = threading.Lock()  # torch's tracer changes settings of the whole process


@inference()
def export(source: Source, fit: Fit, holdout: Iterable[HeldOut]) -> bytes:
    """`holdout` is read only under `max_error`, and must hold no leaks."""
    if fit.state.task.reader or fit.state.task.finder:
        raise CodedError("not_exportable", "Only a classifier of whole images can be exported as ONNX.")
    network = load_checkpoint(source.checkpoint)
    if network.fingerprint() != source.fingerprint:
        raise CheckpointError(f"The checkpoint {source.checkpoint} has changed since it was loaded.")
    # A copy, since tracing leaves stand-ins in whatever a module caches.
    fit = fit._replace(state=FittedState.from_bytes(fit.state.to_bytes()))
    graph = TowerGraph(is_int8=source.precision == "int8")
    image = graph.input(Value("image", torch.zeros(61, 83, 3, dtype=torch.uint8), free=(0, 1)))
    shares = zip(network.heads.views.views, fit.state.space.mix.shares, strict=False)
    is_deep = any(view.is_optional and share > 0 for view, share in shares)
    levels = [graph.input(Value("levels", torch.full([4], math.nan)), is_optional=True)] if is_deep else []
    with _TRACING:
        if crop := fit.options.box:
            image = cut(graph, image, graph.input(Value("box", torch.tensor(crop)), is_optional=True))
        embeddings, patches = classify.embed(graph, network, fit, image, *levels)
        named = name(graph, network.heads, fit, embeddings, patches)
    reading, made = Reading(DETAILED, crop, is_deep), Promise(-math.inf)
    if fit.options.max_error is not None:
        made = promise(_outcomes(graph.model(named._asdict()), fit.state, reading, holdout), fit.options)
    if made.warnings:  # a model that decides nothing is of no use
        raise CodedError(made.warnings[0].code, made.warnings[0].message)
    with _TRACING:
        model = graph.model(conclude(graph, fit, named, made.accept_from, is_one=True))
    described = {
        "labels": sorted(fit.state.classes),
        "metadata": source.metadata,
        "task": "classify",
        "method": fit.options.method,
        "unknown_below": fit.options.unknown_below,
        "max_error": fit.options.max_error,
        "episode": source.episode,
        "version": source.version,
        "fingerprint": source.fingerprint,
        "reading": reading._asdict(),
    }
    return _sealed(model, described)


def _outcomes(
    model: ModelProto, state: FittedState, reading: Reading, holdout: Iterable[HeldOut]
) -> Outcomes:
    run, decoder = onnx_runtime(model.SerializeToString(), cpu_count()), Decoder()
    parts = []
    for picture, label in holdout:
        probabilities, familiarity = map(torch.from_numpy, run(reading.inputs(decoder, picture, is_cut=True)))
        parts.append(Outcomes.of_answers(state.classes, probabilities, familiarity, [label]))
    return Outcomes.join(parts or [Outcomes.of_answers(state.classes, torch.ones(0, 1), torch.ones(0))])


def _sealed(model: ModelProto, described: Mapping[str, Any]) -> bytes:
    """Text is stored as it is, and other values as JSON. The file ends with its format, and the SHA-256 of the rest."""
    entries = {key: value for key, value in described.items() if value is not None}
    entries |= {"fewsight_format": FORMAT_VERSION, "sha256": "0" * 64}
    helper.set_model_props(
        model, {key: value if isinstance(value, str) else json.dumps(value) for key, value in entries.items()}
    )
    body: bytes = model.SerializeToString()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()
