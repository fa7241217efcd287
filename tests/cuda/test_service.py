"""The service on a card against one on the CPU in float32, with the real backbone."""

import pytest

from fewsight_service.example.plates import plate
from tests.drawing import SHAPES, encode
from tests.servers import Service, wait_until
from tests.service.helpers import ALWAYS_LOCAL, classify, create, files, metric, ok, together

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    card = Service(folder / "card", checkpoint="fast", device="cuda").launch()
    with card, Service(folder / "cpu", checkpoint="fast", cpu_precision="float32") as cpu:
        yield card.client, cpu.client


def plates(kind, seeds):
    return [(kind, (f"{kind}{seed}.png", encode(plate(kind, seed)[0]))) for seed in seeds]


def assert_alike(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one["label"] == other["label"]
        assert one["confidence"] == pytest.approx(other["confidence"], abs=0.02)


@pytest.mark.parametrize(("method", "options"), [("icrl", {}), ("ipn", {"tau0": ALWAYS_LOCAL})])
def test_queries_that_arrive_together_get_their_own_answers(clients, method, options):
    queries = files(SHAPES, range(10, 16))

    def answers(client):
        path = create(client, files(SHAPES, range(4)), method=method)
        return together(lambda query: classify(client, path, [query], effort="full", **options)[0], queries)

    assert_alike(*map(answers, clients))


@pytest.mark.parametrize("detail", ["standard", "high"])
def test_an_inspection_finds_the_same_regions(clients, detail):
    def answers(client):
        path = create(
            client, plates("good", range(6)) + plates("pit", range(3)), normal="good", detail=detail
        )
        return classify(client, path, plates("pit", [9]) + plates("good", [9]), regions=True)

    ours, theirs = map(answers, clients)
    assert_alike(ours, theirs)
    assert [len(each["regions"]) for each in ours] == [len(each["regions"]) for each in theirs]


def test_it_reports_the_card(clients):
    card, _ = clients
    assert "CUDA graphs" in ok(card.get("/model"))["encoder"]
    wait_until(lambda: metric(card, "fewsight_gpu_memory_bytes"), 30)
    assert metric(card, "fewsight_gpu_memory_bytes") < metric(card, "fewsight_gpu_memory_limit_bytes")
    assert "fewsight_gpu_utilization_ratio{" in card.get("/metrics").text
