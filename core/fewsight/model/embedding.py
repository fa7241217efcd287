"""Files to features, in order and in flat memory, by the same steps as in the service."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from fewsight.datasets.listing import Entry, digest_of
from fewsight.datasets.marks import still_to_cut
from fewsight.encoder.features import Features, FrameTokens, PatchTokens, Scan
from fewsight.encoder.scanning import joined, look, scan_to_keep
from fewsight.errors import ImageError
from fewsight.images import DETAILED, FRAME, Decoder, PictureSize, Pixels, picture_size
from fewsight.images.parts import object_crop
from fewsight.model.cache import FeatureCache, Tensors
from fewsight.model.loaded import Model
from fewsight.pipeline import Queries
from fewsight.results import Box, Options
from fewsight.system import cpu_count
from fewsight.tasks.base import Found, ObjectFinder, PatchReader, PatchScores
from fewsight.tasks.objects.task import scan_frame

Prepared = TypeVar("Prepared")


class Query(NamedTuple):
    features: Features
    patch_scores: PatchScores = None

    @staticmethod
    def join(queries: Sequence["Query"]) -> Queries:
        scores = [each.patch_scores for each in queries if each.patch_scores]
        return Features.join([each.features for each in queries]), scores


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

    def squares(self, entries: Iterable[Entry]) -> Iterator[list[Pixels | ImageError]]:
        return self._windows(lambda entry: self._decoder.pixels(entry.read(), self._encoder.size), entries)

    def glances(self, squares: Iterable[Pixels]) -> Tensor:
        return torch.cat(list(self._encoder.stream(self._encoder.glance, squares)))

    def seconds(self, images: Sequence[Embedded]) -> Tensor:
        """The second encoder's embeddings of stored images."""
        second = self._model.second
        assert second

        def of(image: Embedded) -> Tensor:
            def compute() -> Tensors:
                return {"second": second.embed([self._decoder.pixels(image.picture, self._encoder.size)])}

            return self._cache.through(f"{digest_of(image.picture)}-{second.fingerprint}", compute)["second"]

        with ThreadPoolExecutor(second.streams) as pool:
            return torch.cat(list(pool.map(of, images)))

    def full_looks(self, squares: Iterable[Pixels]) -> list[Query]:
        return list(map(Query, self._embed(squares)))

    def queries(
        self, entries: Iterable[Entry], reader: PatchReader | None
    ) -> Iterator[list[Query | ImageError]]:
        if reader:
            yield from self._windows(lambda entry: self.read(entry.read(), reader), entries)
            return
        for window in self.squares(entries):
            looks = iter(self.full_looks(item for item in window if not isinstance(item, ImageError)))
            yield [item if isinstance(item, ImageError) else next(looks) for item in window]

    def read(self, data: bytes, reader: PatchReader) -> Query:
        features, tokens = look(self._encoder, reader.decode(self._decoder, data), reader.detail)
        return Query(features, reader.score(*tokens.tensors))

    def as_queries(self, images: Sequence[Embedded], reader: PatchReader | None) -> Queries:
        if not reader:
            return Features.join([image.features for image in images]), []
        with ThreadPoolExecutor(self._encoder.streams) as pool:
            return Query.join(list(pool.map(lambda image: self.read(image.picture, reader), images)))

    def support(
        self, entries: Iterable[Entry], crop: Box | None = None, *, of_objects: bool = False
    ) -> Iterator[Embedded | ImageError]:
        def prepare(entry: Entry) -> tuple[str, str, bytes, Tensors | Pixels]:
            data, part = entry.read(), still_to_cut(entry, crop)
            size = picture_size(
                of_objects=of_objects or entry.objects is not None, exported=bool(entry.digest)
            )
            key = f"{(digest := digest_of(data))}{_named(part)}-{size.pixels}-pictured"
            if found := self._cache.get(key):
                return digest, key, found.pop("picture").numpy().tobytes(), found
            picture = self._decoder.picture(data, size, part)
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

    def framed_support(
        self, entries: Iterable[Entry], crop: Box | None = None
    ) -> Iterator[Embedded | ImageError]:
        """`support` for a task that is `framed`: each image in its own proportions."""

        def embed(entry: Entry) -> Embedded:
            data = entry.read()
            digest, picture = (
                digest_of(data),
                self._decoder.picture(data, DETAILED, still_to_cut(entry, crop)),
            )

            def compute() -> Tensors:
                return look(self._encoder, self._decoder.decode(picture, DETAILED.pixels))[0].tensors()

            return Embedded(
                digest, Features(**self._cache.through(f"{digest_of(picture)}-framed", compute)), picture
            )

        return chain.from_iterable(self._windows(embed, entries))

    def tokens(self, images: Sequence[Embedded], scans: Mapping[int, list[Scan]]) -> dict[int, PatchTokens]:
        """Scan some images from `framed_support`, by their places."""

        def of(place: int) -> PatchTokens:
            digest = digest_of(picture := images[place].picture)

            def part(kind: Scan) -> Tensors:
                return self._cache.through(
                    f"{digest}-{kind}",
                    lambda: scan_to_keep(
                        self._encoder, self._decoder.decode(picture, DETAILED.pixels), picture, kind
                    ),
                )

            return joined({kind: part(kind) for kind in scans[place]})

        with ThreadPoolExecutor(self._encoder.streams) as pool:
            return dict(zip(scans, pool.map(of, scans), strict=True))

    def cut(self, entry: Entry, part: Box, size: PictureSize) -> Entry:
        """Give the query that is this part of an image. An export's picture may be that already."""
        if entry.crop == part:
            return entry
        return replace(entry, read=lambda: self._decoder.picture(entry.read(), size, part))

    def crops(self, images: Sequence[Embedded], parts: Sequence[tuple[int, Box]]) -> list[Embedded]:
        """Embed parts of some images' pictures. Each is named by its image's place."""
        frame = lru_cache(cpu_count())(lambda place: self._decoder.as_stored(images[place].picture, FRAME))
        distinct = sorted(set(parts))
        files = (
            Entry(None, "", "", 0, partial(lambda at, box: object_crop(frame(at), box), *part))
            for part in distinct
        )
        embedded = dict(zip(distinct, self.support(files), strict=True))
        return [cast(Embedded, embedded[part]) for part in parts]

    def frames(self, images: Sequence[Embedded], places: Sequence[int]) -> dict[int, FrameTokens]:
        """Scan the frames that a finder learns from."""

        def of(place: int) -> FrameTokens:
            def compute() -> Tensors:
                tokens, cells, pixels = scan_frame(
                    self._encoder, self._decoder.as_stored(images[place].picture, FRAME)
                )
                return {"tokens": tokens, "cells": cells, "pixels": torch.tensor(pixels)}

            kept = self._cache.through(f"{digest_of(images[place].picture)}-scanned", compute)
            return FrameTokens(kept["tokens"], kept["cells"], int(kept["pixels"]))

        with ThreadPoolExecutor(self._encoder.streams) as pool:
            return dict(zip(places, pool.map(of, places), strict=True))

    def found(
        self, entries: Iterable[Entry], finder: ObjectFinder, options: Options
    ) -> Iterator[Found | ImageError]:
        def find(entry: Entry) -> Found:
            frame = finder.decode(self._decoder, entry.read())
            return finder.find(frame, finder.scan(self._encoder, frame), options)

        return chain.from_iterable(self._windows(find, entries))

    def object_squares(self, found: Found, numbers: Iterable[int]) -> list[Pixels]:
        return [self._decoder.pixels(found.crop(number), self._encoder.size) for number in numbers]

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


def _named(part: Box | None) -> str:
    return "".join(f"-{side!r}" for side in part or ())
