"""Requests that many tests make, and what they look for in the answers."""

import functools
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from fewsight.config import BackboneConfig, CcmnetConfig, ModelConfig
from fewsight.model.checkpoint import save_checkpoint
from fewsight.model.network import Network
from tests import drawing
from tests.servers import PATIENCE

png = functools.cache(drawing.png)
ALWAYS_LOCAL = 1e9  # a tau0 above any reliability


def write_checkpoint(path, *, seed=0, ipn=True):
    """An untrained Conv-4. Another seed gives other features, and so stands for another backbone."""
    backbone = BackboneConfig(name="conv4", image_size=32)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        save_checkpoint(Network(ModelConfig(backbone=backbone, ccmnet=CcmnetConfig() if ipn else None)), path)
    return path


def files(shapes=("circle", "cross"), seeds=range(2)):
    """Multipart files, each under its shape's name."""
    return [(shape, (f"{shape}{seed}.png", png(shape, seed))) for shape in shapes for seed in seeds]


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refused(response, status, code):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    return problem


def create(client, support=None, **params):
    """The new episode's path."""
    return "/episodes/" + ok(client.post("/episodes", files=support or files(), params=params), 201)["id"]


def add(client, path, label, seed):
    """One image, which no other seed gives, named after its seed."""
    return client.post(
        f"{path}/support", content=png("dots", seed, 48), params={"label": label, "filename": seed}
    )


def classify(client, path, queries=None, **params):
    queries = queries or files(seeds=[99])
    return ok(client.post(f"{path}/classify", files=queries, params=params))["predictions"]


def names(episode):
    return {group["label"]: [image["name"] for image in group["support"]] for group in episode["classes"]}


def ids(episode):
    return {image["name"]: image["id"] for group in episode["classes"] for image in group["support"]}


def assert_same_answers(some, others):
    assert len(some) == len(others)
    for one, other in zip(some, others, strict=True):
        assert (one["label"], one["stage"]) == (other["label"], other["stage"])
        assert one["confidence"] == pytest.approx(other["confidence"], abs=1e-3)
        assert one["familiarity"] == pytest.approx(other["familiarity"], abs=1e-3)


def metric(client, name, **labels):
    """The sum of the series with these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def keys_of(valkey, path):
    return valkey.client.keys(f"fewsight:{{*/{path.rpartition('/')[2]}}}*")


def together(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def begin(service, path, body, *, sent=None, method="POST", **headers):
    """A raw connection that has sent a request, or only the first `sent` bytes of its body."""
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=PATIENCE)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n"
    connection.sendall(head.encode() + body[:sent])
    return connection


def status_of(connection):
    with connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])
