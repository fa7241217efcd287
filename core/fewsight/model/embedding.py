"""Files to features, in order and in flat memory, by the same steps as in the service."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from fewsight.datasets.listing import Entry, digest_of
from fewsight.encoder.features import Features, Surface
from fewsight.encoder.scanning import Scan, look, scan, scans_for, surface
from fewsight.episode.inspector import Inspector, Reading
from fewsight.errors import ImageError
from fewsight.images import DETAILED, Decoder, Pixels, is_plain_jpeg, picture_size
from fewsight.inference import inference
from fewsight.model.cache import FeatureCache, Tensors
from fewsight.model.loaded import Model
from fewsight.results import Detail, Prediction
from fewsight.system import cpu_count

Prepared = TypeVar("Prepared")


class Query(NamedTuple):
    features: Features
    reading: Reading | None = None

    @staticmethod
    def join(queries: Sequence["Query"]) -> tuple[Features, list[Reading]]:
        return Features.join([each.features for each in queries]), [
            each.reading for each in queries if each.reading
        ]


class Embedded(NamedTuple):
    """A support image. What is embedded is its reduced picture."""

    digest: str
    features: Features
    picture: bytes


class Embedder:
    """Works on a window of images at a time. An ImageError takes the place of an unreadable image."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._encoder = model.encoder
        self._decoder = Decoder()
        self._cache = FeatureCache(model.encoder.fingerprint)

    def queries(
        self, entries: Iterable[Entry], inspector: Inspector | None
    ) -> Iterator[list[Query | ImageError]]:
        if inspector:
            yield from self._windows(lambda entry: self.inspect(entry.read(), inspector), entries)
            return
        for window in self._windows(
            lambda entry: self._decoder.pixels(entry.read(), self._encoder.size), entries
        ):
            embedded = self._embed(item for item in window if not isinstance(item, ImageError))
            yield [item if isinstance(item, ImageError) else Query(next(embedded)) for item in window]

    def glanced(
        self, entries: Iterable[Entry], answer: Callable[[Tensor], list[Prediction | None]]
    ) -> Iterator[list[Prediction | Query | ImageError]]:
        """`queries`, less the full looks that `answer` makes needless."""
        encoder = self._encoder
        for window in self._windows(lambda entry: self._decoder.pixels(entry.read(), encoder.size), entries):
            pixels = {at: item for at, item in enumerate(window) if not isinstance(item, ImageError)}
            glances = list(encoder.stream(encoder.glance, pixels.values()))
            answers = dict(
                zip(pixels, answer(inference()(torch.cat)(glances)) if glances else [], strict=True)
            )
            embedded = self._embed(pixels[at] for at in pixels if not answers[at])
            yield [
                item if isinstance(item, ImageError) else answers[at] or Query(next(embedded))
                for at, item in enumerate(window)
            ]

    @inference()
    def inspect(self, data: bytes, inspector: Inspector) -> Query:
        features, its_surface = look(self._encoder, inspector.decode(self._decoder, data), inspector.detail)
        return Query(features, inspector.read(its_surface))

    def as_queries(self, images: Sequence[Embedded], inspector: Inspector | None) -> list[Query]:
        if not inspector:
            return [Query(image.features) for image in images]
        with ThreadPoolExecutor(self._encoder.streams) as pool:
            return list(pool.map(lambda image: self.inspect(image.picture, inspector), images))

    def support(self, entries: Iterable[Entry]) -> Iterator[Embedded | ImageError]:
        def prepare(entry: Entry) -> tuple[str, str, bytes, Tensors | Pixels]:
            data, size = entry.read(), picture_size(inspects=False, exported=bool(entry.digest))
            key = f"{(digest := digest_of(data))}-{size.pixels}-pictured"
            if found := self._cache.get(key):
                return digest, key, found.pop("picture").numpy().tobytes(), found
            picture = self._decoder.picture(data, size)
            return digest, key, picture, self._decoder.pixels(picture, self._encoder.size)

        for window in self._windows(prepare, entries):
            readable = (item for item in window if not isinstance(item, ImageError))
            embedded = self._embed(
                (found for *_, found in readable if not isinstance(found, dict)), to_keep=True
            )
            for item in window:
                if isinstance(item, ImageError):
                    yield item
                    continue
                digest, key, picture, found = item
                if not isinstance(found, dict):
                    found = next(embedded).to("cpu").tensors()
                    self._cache.put(
                        key, found | {"picture": torch.frombuffer(bytearray(picture), dtype=torch.uint8)}
                    )
                yield Embedded(digest, Features(**found), picture)

    def framed_support(self, entries: Iterable[Entry]) -> Iterator[Embedded | ImageError]:
        """`support` for an episode with a normal class: each image in its own proportions."""

        def embed(entry: Entry) -> Embedded:
            data = entry.read()
            digest, picture = digest_of(data), self._decoder.picture(data, DETAILED)

            def compute() -> Tensors:
                return look(self._encoder, self._decoder.decode(picture, DETAILED.pixels))[0].tensors()

            return Embedded(digest, Features(**self._cache.through(f"{digest}-framed", compute)), picture)

        return chain.from_iterable(self._windows(embed, entries))

    def surfaces(self, images: Iterable[tuple[Embedded, bool]], detail: Detail) -> list[Surface]:
        """Of each image, from `framed_support`, and whether to turn it."""

        def study(item: tuple[Embedded, bool]) -> Surface:
            (digest, _, picture), turned = item
            image = self._decoder.decode(picture, DETAILED.pixels)

            def tokens(kind: Scan) -> Tensors:
                return self._cache.through(
                    f"{digest}-{kind}", lambda: {kind: scan(self._encoder, image, kind)}
                )

            return surface(
                {kind: tokens(kind)[kind] for kind in scans_for(detail, turned=turned)},
                image.width * image.height,
                is_plain_jpeg=is_plain_jpeg(picture),
            )

        with ThreadPoolExecutor(self._encoder.streams) as pool:
            return list(pool.map(study, images))

    def _embed(self, pixels: Iterable[Pixels], *, to_keep: bool = False) -> Iterator[Features]:
        return iter(list(self._model.embed(pixels, to_keep=to_keep)))

    def _windows(
        self, prepare: Callable[[Entry], Prepared], entries: Iterable[Entry]
    ) -> Iterator[list[Prepared | ImageError]]:
        def attempt(entry: Entry) -> Prepared | ImageError:
            try:
                return prepare(entry)
            except ImageError as error:
                return error.detached()

        encoder = self._model.encoder
        length = max(32, 4 * encoder.streams * encoder.max_batch)
        remaining = iter(entries)
        with ThreadPoolExecutor(cpu_count()) as pool:
            while window := list(pool.map(attempt, islice(remaining, length))):
                yield window
