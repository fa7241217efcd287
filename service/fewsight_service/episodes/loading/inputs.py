"""All that a fit reads from the store. It is gathered first, so that the fit itself can't fail for the store's sake."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, get_args

import torch
from torch import Tensor

from fewsight import pipeline
from fewsight.encoder.features import FrameTokens, PatchTokens, Scan
from fewsight.encoder.scanning import joined
from fewsight.episode.early import MOST_IMAGES
from fewsight.episode.fit import Support
from fewsight.tasks import Task
from fewsight_service.compute.runner import Compute, drive
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures, view_of
from fewsight_service.records import Address, Snapshot, ids_of, labels_of
from fewsight_service.store import tensors


@dataclass(frozen=True)
class _PackedTokens(Mapping[int, PatchTokens]):
    """Patch tokens as the store keeps them. They can be hundreds of megabytes, so only the fit unpacks them."""

    blobs: dict[int, dict[Scan, bytes]]

    def __getitem__(self, place: int) -> PatchTokens:
        return joined({kind: tensors.unpack_scan(blob) for kind, blob in self.blobs[place].items()})

    def __iter__(self) -> Iterator[int]:
        return iter(self.blobs)

    def __len__(self) -> int:
        return len(self.blobs)


@dataclass(frozen=True)
class FitInputs:
    """Plain data, which is pickled for the fit's process."""

    task: Task
    labels: list[str]
    support: list[bytes]
    rejects: list[bytes]
    texts: dict[str, Tensor]  # by label
    seconds: list[bytes]  # of the support and then the rejects, once a fit has wanted them

    @classmethod
    async def gather(
        cls,
        features: SupportFeatures,
        compute: Compute,
        address: Address,
        episode: Snapshot,
        into: Gathered,
        *,
        patient: bool,
    ) -> Self:
        examples, view = episode.examples, view_of(episode.header)
        image_ids, labels, reject_ids = ids_of(examples), labels_of(examples), episode.reject_ids
        gather = partial(features.gather, address, into=into, patient=patient)

        async def tokens(scans: Mapping[int, list[Scan]]) -> Callable[[], _PackedTokens]:
            for kind in get_args(Scan):
                await gather([image_ids[place] for place, kinds in scans.items() if kind in kinds], kind)
            blobs = {at: {kind: into[kind][image_ids[at]] for kind in kinds} for at, kinds in scans.items()}
            return partial(_PackedTokens, blobs)

        async def frames(places: list[int]) -> Callable[[], dict[int, FrameTokens]]:
            everyone = ids_of(episode.manifest)
            await gather([everyone[at] for at in places], "frame")
            return lambda: {at: tensors.frame(into["frame"][everyone[at]]) for at in places}

        await gather(image_ids + reject_ids, view)
        support, rejects = ([into[view][image_id] for image_id in some] for some in (image_ids, reject_ids))
        task = episode.task()
        if task.name != "classify":  # which has no tokens, so its embeddings can stay packed too
            embeddings, dct_hashes = await compute(partial(tensors.embeddings_and_hashes, support))
            steps = pipeline.with_tokens(task, embeddings, labels, dct_hashes)
            task = await drive(steps, compute, {"tokens": tokens, "frames": frames})
        described = episode.descriptions
        texts = dict(zip(described, await features.texts(list(described.values())), strict=False))
        return cls(task, labels, support, rejects, texts, [])

    async def with_seconds(
        self, features: SupportFeatures, address: Address, episode: Snapshot, into: Gathered, *, patient: bool
    ) -> Self:
        image_ids = ids_of(episode.examples) + episode.reject_ids
        await features.gather(address, image_ids, "second", into, patient=patient)
        return replace(self, seconds=[into["second"][image_id] for image_id in image_ids])

    def unpack(self) -> Support:
        embeddings, dct_hashes = tensors.embeddings_and_hashes(self.support)
        return Support(
            embeddings,
            self.labels,
            dct_hashes,
            replace(self.task, tokens=dict(self.task.tokens)),
            rejects=tensors.embeddings_and_hashes(self.rejects)[0] if self.rejects else None,
            glances=tensors.glances(self.support) if len(self.support) <= MOST_IMAGES else None,
            seconds=tensors.seconds(self.seconds) if self.seconds else None,
            described=list(self.texts),
            texts=torch.cat(list(self.texts.values())) if self.texts else None,
        )
