"""All that a fit reads from the store. It is gathered first, so that the fit itself can't fail for the store's sake."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from fewsight.encoder.features import Scan, scans_for
from fewsight.encoder.scanning import joined
from fewsight.episode.glance import MOST_IMAGES
from fewsight.results import Box
from fewsight.tasks import Task, task_for
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures, view_of
from fewsight_service.records import Address, Manifest, Snapshot, ids_of, images_of, labels_of
from fewsight_service.store import tensors


@dataclass(frozen=True)
class FitInputs:
    episode: Snapshot
    gathered: Gathered
    scans: dict[int, list[Scan]]  # by place in the support

    @classmethod
    async def gather(
        cls,
        features: SupportFeatures,
        address: Address,
        episode: Snapshot,
        into: Gathered,
        *,
        patient: bool = False,
    ) -> Self:
        image_ids, inputs = ids_of(episode.manifest), cls(episode, into, {})
        await features.gather(address, episode.image_ids, view_of(episode.header), into, patient=patient)
        if episode.header.normal:
            inputs.scans.update(await asyncio.to_thread(inputs._scans))
            for kind in scans_for(episode.header.detail, turned=True):
                wanted = [image_ids[place] for place, kinds in inputs.scans.items() if kind in kinds]
                await features.gather(address, wanted, kind, into, patient=patient)
        return inputs

    def unpack(self) -> tuple[Tensor, Sequence[str], Tensor, Task, Tensor | None, Tensor | None]:
        (embeddings, dct_hashes), image_ids = (
            self._whole(self.episode.manifest),
            ids_of(self.episode.manifest),
        )
        tokens = {}
        for place, kinds in self.scans.items():
            blobs = {kind: self.gathered[kind][image_ids[place]] for kind in kinds}
            pixels, plain = tensors.unpack(blobs["upright"], "picture").tolist()
            tokens[place] = joined(
                {kind: tensors.unpack(blob) for kind, blob in blobs.items()},
                pixels,
                is_plain_jpeg=bool(plain),
            )
        task = replace(self._task(), tokens=tokens)
        return (
            embeddings,
            labels_of(self.episode.manifest),
            dct_hashes,
            task,
            self._whole(self.episode.rejects)[0] if self.episode.rejects else None,
            None
            if task.framed or len(image_ids) > MOST_IMAGES
            else tensors.glances([self.gathered["square"][id_] for id_ in image_ids]),
        )

    def _scans(self) -> dict[int, list[Scan]]:
        embeddings, dct_hashes = self._whole(self.episode.manifest)
        return self._task().scans(embeddings, labels_of(self.episode.manifest), dct_hashes)

    def _task(self) -> Task:
        return task_for(self.episode.header.normal, self.episode.header.detail, self._boxes())

    def _whole(self, manifest: Manifest) -> tuple[Tensor, Tensor]:
        blobs = self.gathered[view_of(self.episode.header)]
        return tensors.embeddings_and_hashes([blobs[image_id] for image_id in ids_of(manifest)])

    def _boxes(self) -> dict[int, Sequence[Box]]:
        return {
            place: image.boxes for place, image in enumerate(images_of(self.episode.manifest)) if image.boxes
        }
