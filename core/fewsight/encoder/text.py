"""Descriptions to vectors that compare with the second encoder's pooled view."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
import torch.nn.functional as F
from cachetools import LRUCache
from torch import Tensor

from fewsight.backbones import describe, fetch_towers, has_text
from fewsight.backbones.hub import identify, read_weights, reading
from fewsight.backbones.text import TextTransformer, Vocabulary, load_text_tower
from fewsight.config import BackboneConfig
from fewsight.encoder.cores import CORES, PATHS, drop_blocks, precisions, trim_heap
from fewsight.encoder.devices import allocating
from fewsight.encoder.outliers import watching
from fewsight.errors import BackboneError
from fewsight.inference import inference
from fewsight.system import cpu_count

__all__ = ["TextEncoder", "has_text"]

_REVISION = 1
"""Raise it when the same weights would give other vectors."""
_VECTORS_KEPT = 8192
_LEAST_AGREEMENT = 0.99
_CALIBRATION = (
    "cat",
    "a photo of speed limit 30.",
    "a close-up photo of a scratched, rusty steel bolt on a belt.",
)

Forward = Callable[[Tensor], Tensor]  # [window, token, channel] to [window, channel]


class _Loaded(NamedTuple):
    vocabulary: Vocabulary
    forward: Forward
    precision: str


class TextEncoder:
    """Downloads its files at once, and loads them when it is first used. Calls may come from several threads.

    On the CPU it takes the fastest precision that agrees with float32; `precision` names the only one to try.
    """

    def __init__(self, config: BackboneConfig, device: torch.device, precision: str | None = None) -> None:
        architecture, self._published = describe(config)
        if not (tower := architecture.text):
            raise BackboneError(f"{config.name} has no text tower, so it can't read words.")
        self._tower, self._folder = tower, fetch_towers(config)
        with reading(self._folder, "a text tower"):
            logits = read_weights(self._folder, lambda name: name in (tower.scale, tower.bias))
            self.scale, self.bias = float(logits[tower.scale].exp()), float(logits[tower.bias])
            """As published, a pair's logit is `scale` × cosine + `bias`."""
        self.width: int = architecture.settings(self._published)["hidden_size"]
        self.fingerprint = identify(config, self._folder, _REVISION)
        """Names the weights, and no precision."""
        self.device = device
        self._precisions = (precision,) if precision else () if device.type == "cuda" else precisions()
        self._loaded: _Loaded | None = None
        self._loading, self._lock = threading.Lock(), threading.Lock()
        self._vectors: LRUCache[str, Tensor] = LRUCache(_VECTORS_KEPT)

    def load(self) -> str:
        """Read the weights now, if that is still to do. Returns the precision that it runs in."""
        return self._reader().precision

    def __call__(self, descriptions: Sequence[str]) -> Tensor:  # [description, channel], on the CPU
        """Unit vectors. Each description is read alone, so that its vector doesn't depend on the others."""
        texts = [" ".join(description.lower().split()) for description in descriptions]
        with self._lock:
            found = {text: self._vectors[text] for text in texts if text in self._vectors}
        if missing := [text for text in dict.fromkeys(texts) if text not in found]:
            with ThreadPoolExecutor(cpu_count() if self.load() in PATHS else 1) as pool:
                found.update(zip(missing, pool.map(self._read, missing), strict=True))
        return torch.stack([found[text] for text in texts]) if texts else torch.zeros(0, self.width)

    @inference()
    def _read(self, text: str) -> Tensor:  # [channel]
        vocabulary, forward, _ = self._reader()
        # As it is: wrapped in sentences such as "a photo of ...", names score lower, at a greater cost.
        tokens = vocabulary.vectors(vocabulary.windows(text))
        with allocating(self.device, "a description"):
            windows = F.normalize(forward(tokens.to(self.device))).cpu()
        vector = F.normalize(windows.mean(0), dim=0)
        with self._lock:
            self._vectors[text] = vector
        return vector

    def _reader(self) -> _Loaded:
        with self._loading:
            if self._loaded is None:
                self._loaded = self._load()
                trim_heap()
            return self._loaded

    @inference()
    def _load(self) -> _Loaded:
        with reading(self._folder, "a text tower"):
            tower = load_text_tower(self._folder, self._tower, self._published)
            vocabulary = Vocabulary(self._folder, self._tower, tower.length)
            tokens = vocabulary.vectors([vocabulary.windows(text)[0] for text in _CALIBRATION])
        trim_heap()  # parsing the tokenizer takes several times what it keeps
        for precision in self._precisions:
            if precision in PATHS and (forward := _on_cores(tower, tokens, precision)):
                drop_blocks(tower)
                return _Loaded(vocabulary, forward, precision)
        with allocating(self.device, "the text tower"):
            return _Loaded(vocabulary, tower.to(self.device), "float32")


def _on_cores(tower: TextTransformer, calibration: Tensor, precision: str) -> Forward | None:
    """The tower with its blocks in a graph, if that agrees with it on these tokens."""
    from fewsight.encoder.graph import text_graph
    from fewsight.encoder.sessions import RUNTIMES, Session  # loads ONNX Runtime

    with watching(tower.blocks) as outliers:
        expected = tower(calibration)
    runtime = RUNTIMES[precision]
    session = Session(text_graph(tower, outliers, runtime.graph), runtime, spreads=False)

    def forward(tokens: Tensor) -> Tensor:
        with CORES.shared():
            finals = [session.run(stream=window[None])[0] for window in tokens + tower.positions]
        return tower.pool(torch.cat(finals))

    return forward if F.cosine_similarity(forward(calibration), expected).min() >= _LEAST_AGREEMENT else None
