"""What answering costs, counted in turns on the engine's threads and in reads of the store."""

import asyncio
from collections import Counter
from contextlib import closing

from fewsight.datasets.listing import Listing
from fewsight.datasets.sources import as_entry
from fewsight.errors import ImageError
from fewsight_service.compute.batcher import CallQueue
from fewsight_service.episodes import UseCases
from fewsight_service.episodes.changing.importer import Sent
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.loading.features import SupportFeatures
from fewsight_service.records import Address, ids_of
from fewsight_service.settings import Settings
from tests.service.helpers import png

SHAPES = ("circle", "cross", "stripes")


def sent(seeds, shapes=SHAPES):
    return Sent(Listing([as_entry(png(shape, seed), shape) for shape in shapes for seed in seeds], []))


def test_each_view_is_taken_once_and_only_if_it_is_needed(model, valkey, monkeypatch):
    address, turns, patched = Address("runner", "costs"), Counter(), []
    queue, patches = CallQueue.run, SupportFeatures.patches

    def counted(self, call, *, urgent, step=None):
        turns[step] += 1
        return queue(self, call, urgent=urgent, step=step)

    def noted(self, address, images, view):
        patched.extend(image.id for image in images)
        return patches(self, address, images, view)

    async def scene(episodes):
        async def cost(*files, **options):
            turns.clear()
            entries = [as_entry(data, None) for data in files]
            done = await episodes.predictor.classify(address, entries, options, None, None)
            ways = [None if isinstance(each, ImageError) else each.effort for each in done.answers]
            return ways, turns["decode"], turns["encode"], turns["predict"]

        await episodes.importer.put(address, sent(range(9)), {}, Terms())
        plain, odd = png("stripes", 100), png("dots", 100)
        assert await cost(plain) == (["glance"], 1, 1, 1)
        assert await cost(odd, tau0=1) == (["full"], 1, 2, 2)
        assert await cost(plain, effort="full") == (["full"], 1, 1, 1)
        assert await cost(plain, effort="full", tau0=1e9) == (["full"], 1, 1, 2)
        ways = [None] * 17 + ["full", None, "glance"]  # the first run has nothing readable
        assert (await cost(*[b"junk"] * 17, odd, b"junk", plain))[:3] == (ways, 20, 3)

        for more in (sent([50]), sent([50], ["dots"])):
            await episodes.importer.add(address, more, "holdout", Terms())
        *clear, stranger = holdout = ids_of((await episodes.reader.stored(address)).contents["holdout"])
        lone = await episodes.predictor.classify(
            address, [as_entry(png("dots", 50), None)], {"effort": "full"}, None, None
        )
        for tau0, close in [
            (1, []),
            (1.1 * lone.answers[0].reliability, [stranger]),
            (1e9, [*clear, stranger]),
        ]:
            patched.clear()
            await episodes.measurer.evaluate(address, None, {"tau0": tau0})
            assert [image_id for image_id in patched if image_id in holdout] == close

    async def run(episodes):
        async with episodes.running():
            await scene(episodes)

    monkeypatch.setattr(CallQueue, "run", counted)
    monkeypatch.setattr(SupportFeatures, "patches", noted)
    with closing(UseCases(model, valkey.url, Settings())) as episodes:
        asyncio.run(run(episodes))
