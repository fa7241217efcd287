"""A reader's load beside a writer's change, played step by step on one replica."""

import asyncio
from contextlib import closing

from fewsight.datasets.listing import Listing
from fewsight.datasets.sources import as_entry
from fewsight.model import Model
from fewsight_service.episodes import UseCases
from fewsight_service.episodes.changing.importer import Sent
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.planning import edits, moves
from fewsight_service.episodes.planning.plans import Change
from fewsight_service.problems import UnavailableError
from fewsight_service.records import Address, ids_of
from fewsight_service.settings import Settings
from fewsight_service.store.caches import Caches
from fewsight_service.store.episodes import EpisodeStore
from tests.service.helpers import png


def test_a_committed_change_answers_with_its_own_revision_whatever_a_load_does(tiny, valkey, monkeypatch):
    address, commit = Address("reader", "race"), EpisodeStore.commit
    listing = Listing([as_entry(png(shape, n), shape) for shape in ("ring", "grid") for n in range(2)], [])

    async def scene(episodes):
        first = await episodes.importer.put(address, Sent(listing), {}, Terms())
        loading, answered, readers = asyncio.Event(), asyncio.Event(), []

        async def failing_state(*_):
            loading.set()
            await asyncio.wait([asyncio.create_task(answered.wait())], timeout=5)
            raise UnavailableError("store_unavailable", "")

        async def commit_then_let_a_reader_in(*arguments, **keywords):
            outcome = await commit(*arguments, **keywords)
            readers.append(asyncio.create_task(episodes.reader.loaded(address)))
            await loading.wait()
            return outcome

        monkeypatch.setattr(Caches, "state", failing_state)
        monkeypatch.setattr(EpisodeStore, "commit", commit_then_let_a_reader_in)
        gone, *kept = ids_of(first.episode.manifest)
        removal = moves.within("support", lambda old: edits.remove_image(old, gone))
        changed = await episodes.writer.apply(address, Change("", removal), Terms())
        answered.set()
        assert (ids_of(changed.episode.manifest), len(changed.episode.state.suspect)) == (kept, 3)
        assert isinstance((await asyncio.gather(*readers, return_exceptions=True))[0], UnavailableError)

    async def run(episodes):
        async with episodes.running():
            await scene(episodes)

    with closing(UseCases(Model.load(tiny, device="cpu"), valkey.url, Settings())) as episodes:
        asyncio.run(run(episodes))
