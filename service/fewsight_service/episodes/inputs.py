"""All that a fit reads from the store. It is gathered first, so that the fit itself can't fail for the store's sake."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from fewsight.encoder.scanning import Scan, scans_for, surface
from fewsight.episode.glance import MOST_IMAGES
from fewsight.episode.study import Study, to_study
from fewsight.results import Box
from fewsight_service.episodes.features import Gathered, SupportFeatures, view_of
from fewsight_service.records import Address, Manifest, Snapshot, ids_of, images_of, labels_of
from fewsight_service.store import tensors


@dataclass(frozen=True)
class FitInputs:
    episode: Snapshot
    gathered: Gathered
    studied: dict[int, list[Scan]]  # by place in the support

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
        if normal := episode.header.normal:
            inputs.studied.update(await asyncio.to_thread(inputs._to_study, normal))
            for kind in scans_for(episode.header.detail, turned=True):
                wanted = [image_ids[place] for place, kinds in inputs.studied.items() if kind in kinds]
                await features.gather(address, wanted, kind, into, patient=patient)
        return inputs

    def unpack(self) -> tuple[Tensor, Sequence[str], Tensor, Study | None, Tensor | None, Tensor | None]:
        (embeddings, sketches), image_ids = self._whole(self.episode.manifest), ids_of(self.episode.manifest)
        surfaces = {}
        for place, kinds in self.studied.items():
            blobs = {kind: self.gathered[kind][image_ids[place]] for kind in kinds}
            pixels, plain = tensors.unpack(blobs["upright"], "picture").tolist()
            surfaces[place] = surface(
                {kind: tensors.unpack(blob) for kind, blob in blobs.items()},
                pixels,
                is_plain_jpeg=bool(plain),
            )
        normal = self.episode.header.normal
        return (
            embeddings,
            labels_of(self.episode.manifest),
            sketches,
            Study(normal, self._boxes(), surfaces) if normal else None,
            self._whole(self.episode.rejects)[0] if self.episode.rejects else None,
            None
            if normal or len(image_ids) > MOST_IMAGES
            else tensors.glances([self.gathered["square"][id_] for id_ in image_ids]),
        )

    def _to_study(self, normal: str) -> dict[int, list[Scan]]:
        (embeddings, sketches), labels = self._whole(self.episode.manifest), labels_of(self.episode.manifest)
        places = to_study(embeddings, labels, sketches, normal, self._boxes())
        return {
            place: scans_for(self.episode.header.detail, turned=labels[place] != normal) for place in places
        }

    def _whole(self, manifest: Manifest) -> tuple[Tensor, Tensor]:
        blobs = self.gathered[view_of(self.episode.header)]
        return tensors.embeddings_and_sketches([blobs[image_id] for image_id in ids_of(manifest)])

    def _boxes(self) -> dict[int, Sequence[Box]]:
        return {
            place: image.boxes for place, image in enumerate(images_of(self.episode.manifest)) if image.boxes
        }
