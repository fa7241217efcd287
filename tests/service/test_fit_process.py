"""Fits run in processes of their own, whose failures the service outlives."""

import os
import signal
import time
from contextlib import closing, suppress
from functools import partial

import psutil
import pytest
import torch

from fewsight.episode.fit import Support
from fewsight.episode.fit import fit as fit_episode
from fewsight.episode.state import FittedState
from fewsight.model import Model
from fewsight_service.compute.fitter import Fitter
from fewsight_service.problems import ServiceError
from tests.servers import wait_until
from tests.service.helpers import add, create, metric, names, ok, refused, together

LIMIT = 256 << 20


@pytest.fixture(scope="module")
def model(tiny):
    return Model.load(tiny, device="cpu")


@pytest.fixture
def fit(model):
    with closing(Fitter(model.heads, LIMIT)) as fitter:
        yield lambda inputs, is_abandoned=lambda: False: fitter.fit(inputs, 1, is_abandoned)


@pytest.fixture(scope="module")
def inputs(model):
    embeddings = torch.randn(6, sum(model.heads.widths), generator=torch.Generator().manual_seed(0))
    return partial(Support, embeddings, "aaabbb")


def forked(service):
    """The fork server, and its workers."""
    (server,) = (child for child in service.children() if child.status() != psutil.STATUS_ZOMBIE)
    return server, server.children()


def test_a_worker_fits_as_the_service_would(model, fit, inputs):
    there, here = FittedState.from_bytes(fit(inputs)), fit_episode(model.heads, inputs())
    assert there.classes == here.classes
    torch.testing.assert_close(there.space.prototypes, here.space.prototypes)


def test_only_a_large_fit_ends_its_worker(model, inputs):
    images = 2 + (4 << 20) // inputs().embeddings[0].nbytes
    embeddings = torch.randn(images, sum(model.heads.widths), generator=torch.Generator().manual_seed(0))
    with closing(Fitter(model.heads, 4 * LIMIT)) as fitter:
        fitter.fit(inputs, 1, lambda: False)
        assert len(fitter._idle) == 1
        fitter.fit(partial(Support, embeddings, [str(n % 50) for n in range(images)]), 2, lambda: False)
        assert not fitter._idle


@pytest.mark.parametrize(
    ("harmful", "status", "code"),
    [
        (partial(torch.ones, LIMIT), 413, "fit_too_large"),
        (partial(bytearray, 2 * LIMIT), 413, "fit_too_large"),
        (partial(signal.raise_signal, signal.SIGKILL), 503, "fit_failed"),
    ],
)
def test_a_fit_that_overruns_or_dies_names_the_limit_and_the_next_works(fit, inputs, harmful, status, code):
    with pytest.raises(ServiceError, match=f"{LIMIT:,} bytes") as raised:
        fit(harmful)
    assert (raised.value.status, raised.value.code) == (status, code)
    assert fit(inputs)


def test_a_bug_in_a_fit_comes_back_with_its_traceback(fit):
    with pytest.raises(RuntimeError, match=r"(?s)Traceback.*ValueError"):
        fit(partial(int, "one"))


def test_a_fit_that_nobody_wants_ends_its_process(fit):
    def descendants():
        return {each for child in psutil.Process().children() for each in child.children()}

    def is_abandoned():
        workers.update(descendants() - before)
        return bool(workers)

    before, workers = descendants(), set()
    with pytest.raises(ServiceError):
        fit(partial(time.sleep, 3600), is_abandoned)
    wait_until(lambda: not workers & descendants())


def test_a_change_whose_fit_dies_fails_clearly_and_the_service_goes_on(service, client):
    path = create(client)
    _, workers = forked(service)
    for worker in workers:
        worker.suspend()

    def kill_when_asked():
        wait_until(lambda: metric(client, "fewsight_fits_running"))
        for worker in workers:
            worker.kill()

    response, _ = together(lambda step: step(), [partial(add, client, path, "new", 1), kill_when_asked])
    refused(response, 503, "fit_failed")
    assert metric(client, "fewsight_fit_failures_total", reason="died") == 1
    assert "new" not in names(ok(client.get(path)))
    assert names(ok(add(client, path, "new", 1)))["new"] == ["1"]


def test_a_fork_server_that_was_killed_is_replaced(service, client):
    path = create(client)
    server, workers = forked(service)
    for process in (server, *workers):
        with suppress(psutil.NoSuchProcess):
            os.kill(process.pid, signal.SIGKILL)
            wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE)  # noqa: B023
    assert names(ok(add(client, path, "new", 1)))["new"] == ["1"]
