"""The store's races, played step by step against a real server."""

import asyncio
import functools
import secrets
from dataclasses import replace

import pytest

from fewsight_service.problems import TooLargeError
from fewsight_service.records import (
    Address,
    Header,
    StoredEpisode,
    StoredImage,
    Version,
    Versions,
    new_token,
    no_contents,
)
from fewsight_service.store import Store
from fewsight_service.store.commits import Note
from fewsight_service.store.connection import Connection
from fewsight_service.store.episodes import VanishedError
from fewsight_service.store.refs import held

FEATURES = {"embedding:e": b"embedding", "patches:e": b"patches"}


@pytest.fixture
def play(valkey):
    def play(scene):
        async def run():
            redis = Connection(valkey.url, timeout=60)
            try:
                await scene(Store(redis, model="m", encoder="e"), Address(secrets.token_hex(4), "a"))
            finally:
                await redis.close()

        asyncio.run(run())

    return play


def episode(*image_ids, size=0):
    token = new_token()
    header = Header(
        name=None,
        method="icrl",
        created_at=0,
        expires_at=None,
        revision=token,
        labels_revision=token,
        size=size,
    )
    support = {"label": [StoredImage(id_, id_, id_, 1) for id_ in image_ids]} if image_ids else {}
    new = StoredEpisode(
        header, no_contents() | {"support": support}, versions=Versions((Version(header, 0, ""),))
    )
    return replace(new, refs=held(new.refs, new.versions.parts, new.parts))


async def stage(store, address, image_id, lease=600):
    await store.episodes.stage(address, {image_id: {"picture": b"picture", **FEATURES}}, lease)


def test_a_repeated_commit_is_recognised_even_after_later_ones(play):
    async def scene(store, address):
        first, second, rival = episode(), episode(), episode()
        assert await store.episodes.commit(address, None, first, Note()) == "done"
        assert await store.episodes.commit(address, first, second, Note()) == "done"
        assert await store.episodes.commit(address, None, first, Note()) == "done"
        assert await store.episodes.commit(address, first, rival, Note()) == "conflict"
        assert await store.episodes.episode(address) == second

    play(scene)


def test_a_commit_refuses_an_image_whose_lease_has_run_out(play):
    async def scene(store, address):
        await stage(store, address, "x", lease=0)
        assert await store.episodes.commit(address, None, episode("x"), Note()) == "lapsed"
        assert await store.episodes.header(address) is None

    play(scene)


def test_a_late_stage_or_discard_cannot_harm_a_committed_image(play, valkey):
    async def scene(store, address):
        await stage(store, address, "x")
        await store.episodes.commit(address, None, episode("x"), Note())
        await stage(store, address, "x")
        await store.episodes.set_lease(address, ["x"], 0)
        assert valkey.client.ttl(address.image_key("x")) == -1

    play(scene)


def test_late_caches_do_not_bring_back_what_was_removed(play, valkey):
    async def scene(store, address):
        old, new = episode("x"), episode()
        await stage(store, address, "x")
        await store.episodes.commit(address, None, old, Note())
        await store.caches.put_state(address, old.header.labels_revision, b"old")
        await store.episodes.commit(address, old, new, Note())
        await store.caches.put_state(address, old.header.labels_revision, b"old")
        assert await store.caches.state(address, new.header.labels_revision) is None
        with pytest.raises(VanishedError):
            await store.caches.features(address, ["x"], "patches:e")

        await store.episodes.commit(address, new, None, Note())
        await store.caches.put_features(address, {"x": FEATURES})
        await store.caches.put_state(address, new.header.labels_revision, b"new")
        await store.caches.mark_used(address)
        assert valkey.client.keys(f"{address.key}*") == []

    play(scene)


def test_the_hold_of_a_replica_that_died_is_settled_by_what_it_committed(play):
    async def scene(store, address):
        lost, other = address._replace(id="lost"), address._replace(id="other")
        await store.ledger.hold(address, "t1", 60, quota=100, lease=0)
        await store.episodes.commit(address, None, episode(size=60), Note())
        await store.ledger.hold(lost, "t2", 40, quota=100, lease=0)  # never committed

        await store.ledger.hold(other, "t3", 40, quota=100, lease=600)
        with pytest.raises(TooLargeError):
            await store.ledger.hold(other, "t4", 1, quota=100, lease=600)
        assert list((await store.ledger.page(address.tenant, 10, None))[0]) == ["a"]

    play(scene)


def test_listing_does_not_prune_an_episode_that_is_being_created(play):
    async def scene(store, address):
        await store.ledger.hold(address, "t", 1, quota=None, lease=600)
        assert await store.ledger.page(address.tenant, 10, None) == ({}, None)
        await store.episodes.commit(address, None, episode(), Note())
        assert list((await store.ledger.page(address.tenant, 10, None))[0]) == ["a"]

    play(scene)


def test_one_replica_at_a_time_may_rebuild(play):
    async def scene(store, address):
        claim = functools.partial(store.caches.claim_rebuild, address)
        assert [await claim("a", 600), await claim("b", 600), await claim("b", 0)] == [True, False, False]
        assert [await claim("a", 0), await claim("b", 600)] == [True, True]

    play(scene)


def test_only_a_tenants_newest_models_are_kept(play):
    async def scene(store, address):
        async def kept(tenant, job):
            return [piece async for piece in store.models.pieces(tenant, job)]

        large, other = secrets.token_bytes(5 << 20), secrets.token_hex(4)
        await store.models.put(other, "first", b"theirs")
        for job, model in {"first": b"1", "second": b"2", "third": large}.items():
            await store.models.put(address.tenant, job, model)
        assert await kept(address.tenant, "first") == [None]
        assert await kept(other, "first") == [b"theirs"]
        assert b"".join(await kept(address.tenant, "third")) == large

        await store.models.drop(address.tenant, "third")  # which makes room
        await store.models.put(address.tenant, "fourth", b"4")
        assert await kept(address.tenant, "second") == [b"2"]

    play(scene)
