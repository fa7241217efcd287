"""Files to features, in order and in flat memory, by the same steps as in the service."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from fewsight.datasets.listing import Entry, digest_of
from fewsight.encoder.features import Features
from fewsight.errors import ImageError
from fewsight.images import Decoder, Pixels
from fewsight.model.cache import FeatureCache
from fewsight.model.loaded import Model
from fewsight.system import cpu_count

Prepared = TypeVar("Prepared")


class Embedder:
    """Works on a window of images at a time. An ImageError takes the place of an unreadable image."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._decoder = Decoder()
        self._cache = FeatureCache(model.encoder.fingerprint)

    def queries(self, entries: Iterable[Entry]) -> Iterator[list[Features | ImageError]]:
        def prepare(entry: Entry) -> Pixels:
            return self._decoder.pixels(entry.read(), self._model.encoder.size)

        for window in self._windows(prepare, entries):
            embedded = self._embed(item for item in window if not isinstance(item, ImageError))
            yield [item if isinstance(item, ImageError) else next(embedded) for item in window]

    def support(self, entries: Iterable[Entry]) -> Iterator[tuple[str, Features] | ImageError]:
        """Each image's digest and features. What is embedded is its reduced picture."""

        def prepare(entry: Entry) -> tuple[str, Features | Pixels]:
            data = entry.read()
            digest = digest_of(data)
            if (cached := self._cache.get(digest)) is not None:
                return digest, cached
            return digest, self._decoder.pixels(self._decoder.picture(data), self._model.encoder.size)

        for window in self._windows(prepare, entries):
            readable = (item for item in window if not isinstance(item, ImageError))
            embedded = self._embed(found for _, found in readable if not isinstance(found, Features))
            for item in window:
                if isinstance(item, ImageError):
                    yield item
                    continue
                digest, found = item
                if not isinstance(found, Features):
                    self._cache.put(digest, found := next(embedded).to("cpu"))
                yield digest, found

    def _embed(self, pixels: Iterable[Pixels]) -> Iterator[Features]:
        return iter(list(self._model.embed(pixels)))

    def _windows(
        self, prepare: Callable[[Entry], Prepared], entries: Iterable[Entry]
    ) -> Iterator[list[Prepared | ImageError]]:
        def attempt(entry: Entry) -> Prepared | ImageError:
            try:
                return prepare(entry)
            except ImageError as error:
                return ImageError(error.code, error.message)  # its traceback would keep the file in memory

        encoder = self._model.encoder
        length = max(32, 4 * encoder.streams * encoder.max_batch)
        remaining = iter(entries)
        with ThreadPoolExecutor(cpu_count()) as pool:
            while window := list(pool.map(attempt, islice(remaining, length))):
                yield window
