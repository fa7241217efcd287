"""The pool, the holdout, the rejects, promises and activity."""

import pytest

from tests.drawing import halfway
from tests.rounding import close, same
from tests.servers import Service, wait_until
from tests.service.helpers import classify, create, files, ids, metric, names, ok, png, refused
from tests.zips import make_zip

SHAPES = ("circle", "cross", "stripes")


def listed(client, path, **params):
    return ok(client.get(path, params=params))["images"]


def label(client, path, images, **more):
    moves = [{"id": image["id"], "label": image["name"].rstrip("0123456789.png"), **more} for image in images]
    return ok(client.patch(f"{path}/images", json={"images": moves}))


@pytest.fixture(scope="module")
def measured(real):
    path = create(real.client, files(SHAPES, range(4)))
    holdout = [*files(SHAPES, range(10, 17)), *files(["circle"], [0]), ("circle", ("odd", png("cross", 30)))]
    assert ok(real.client.post(f"{path}/holdout", files=holdout))["holdout_count"] == 23
    return path


def test_a_pool_is_labelled_as_one_change_that_embeds_nothing(client):
    path = "/episodes/" + ok(client.post("/episodes?empty=true"), 201)["id"]
    assert ok(client.post(f"{path}/pool", files=files(SHAPES, range(4))))["pool_count"] == 12
    pool = listed(client, f"{path}/pool")
    assert {(image["label"], image["confidence"]) for image in pool} == {(None, None)}
    page = ok(client.get(f"{path}/pool?limit=5"))
    assert page["images"] + listed(client, f"{path}/pool", cursor=page["next_cursor"]) == pool
    assert client.get(f"{path}/pool/{pool[0]['id']}").headers["content-type"].startswith("image/")

    encoded = metric(client, "fewsight_images_encoded_total")
    episode = label(client, path, pool[:6])
    assert (episode["version"], ids(episode)) == (2, {image["name"]: image["id"] for image in pool[:6]})
    assert label(client, path, pool[6:8], role="holdout")["holdout_count"] == 2
    assert all(image["label"] in names(episode) for image in listed(client, f"{path}/pool"))
    assert ok(client.get(f"{path}/evaluation?use_pool=true"))["version"] == 2
    assert metric(client, "fewsight_images_encoded_total") == encoded

    undone = ok(client.post(f"{path}/versions/1/restore"))
    assert (undone["classes"], undone["pool_count"]) == ([], 10)


def test_use_pool_follows_the_pool_in_answers_and_in_the_evaluation(real):
    client, unsure = real.client, ("unsure.png", halfway("circle", "cross", 50))
    path = create(client, files(seeds=range(4)))

    def answer(**options):
        return classify(client, path, [("q", unsure)], effort="full", unknown_below=0, **options)[0]

    before = answer(use_pool=True)
    ok(client.post(f"{path}/pool", files=files(["circle"], range(40, 46))))
    after = answer(use_pool=True)
    assert answer() == same(before)
    assert abs(after["confidence"] - before["confidence"]) > 0.01

    ok(client.post(f"{path}/holdout", files=[("circle" if after["label"] == "cross" else "cross", unsure)]))
    (mistake,) = ok(client.get(f"{path}/evaluation?use_pool=true&unknown_below=0"))["mistakes"]
    assert mistake["confidence"] == close(after["confidence"])
    client.delete(f"{path}/pool").raise_for_status()
    assert answer(use_pool=True) == same(before)


def test_a_batch_with_one_bad_move_changes_nothing(client):
    path = create(client)
    before = ok(client.post(f"{path}/pool", files=files(seeds=[5])))
    first, second = listed(client, f"{path}/pool")
    for bad, problem in (
        ({"id": "x", "label": "a"}, (404, "image_not_found")),
        (second, (422, "missing_label")),
    ):
        moves = [{"id": first["id"], "label": "a"}, {"id": bad["id"]}]
        refused(client.patch(f"{path}/images", json={"images": moves}), *problem)
    assert (names(after := ok(client.get(path))), after["pool_count"]) == (names(before), 2)


def test_the_evaluation_scores_all_but_the_leaks(real, measured):
    scores = ok(real.client.get(f"{measured}/evaluation"))
    assert (scores["images"], scores["accuracy"]) == (22, pytest.approx(21 / 22))
    assert [leak["name"] for leak in scores["leaks"]] == ["circle0.png"]
    assert [(each["name"], each["predicted"]) for each in scores["mistakes"]] == [("odd", "cross")]
    assert scores["interval"] == pytest.approx([0.7716, 0.9988], abs=1e-4)


def test_a_renamed_class_keeps_its_holdout_in_every_version(real, measured):
    ok(real.client.patch(measured, json={"rename_classes": {"stripes": "bars"}}))
    for version in (1, 2):
        assert len(ok(real.client.get(f"{measured}/evaluation?version={version}"))["mistakes"]) == 1
    ok(real.client.post(f"{measured}/versions/1/restore"))
    assert {image["label"] for image in listed(real.client, f"{measured}/holdout")} == set(SHAPES)


def test_promises_need_a_holdout_that_can_support_them(real, measured, client):
    def ask(**params):
        return ok(real.client.post(f"{measured}/classify", content=png("stripes", 10), params=params))

    kept = ask(max_error=0.3, coverage=0.95)
    assert (kept["warnings"], kept["predictions"][0]["accepted"]) == ([], True)
    assert "stripes" in kept["predictions"][0]["labels"]
    unsupported = ask(max_error=0.01)
    assert unsupported["predictions"][0]["accepted"] is False
    assert unsupported["warnings"][0]["message"].startswith("Nothing is accepted")
    refused(client.post(f"{create(client)}/classify?coverage=0.9", content=png("dots")), 409, "no_holdout")


def test_a_retired_class_is_unknown_and_a_misfiled_image_is_listed_first(real):
    client = real.client
    path = create(client, [*files([*SHAPES, "ring"], range(4)), ("circle", ("odd", png("cross", 20)))])
    [first] = listed(client, f"{path}/support", order="doubt", limit=1)
    assert (first["name"], first["more_like"]) == ("odd", "cross")
    ok(client.delete(f"{path}/support/{first['id']}"))

    assert set(names(ok(client.delete(f"{path}/support?label=ring&retire=true")))) == set(SHAPES)
    assert len(listed(client, f"{path}/rejects")) == 4
    assert [each["unknown"] for each in classify(client, path, files(["ring", "circle"], [50]))] == [
        True,
        False,
    ]


def test_an_export_carries_every_set(client):
    path = create(client)
    for seed, name in enumerate(("holdout", "pool", "rejects"), start=5):
        ok(client.post(f"{path}/{name}", files=files(seeds=[seed])))
    copy = (
        "/episodes/" + ok(client.post("/episodes", content=client.get(f"{path}/export").content), 201)["id"]
    )
    for name in ("support", "holdout", "pool", "rejects"):
        assert listed(client, f"{copy}/{name}") == same(listed(client, f"{path}/{name}"))


def test_queries_are_kept_only_when_asked_and_a_full_pool_fails_none(tmp_path, tiny, valkey):
    with Service(tmp_path, checkpoint=tiny, redis_url=valkey.url, max_pool=3) as server:
        client = server.client
        path = create(client)
        view = client.get(path).headers["etag"]
        assert classify(client, path)[0].get("id") is None
        kept = [each["id"] for each in classify(client, path, keep="all")]
        assert {image["id"] for image in listed(client, f"{path}/pool")} == set(kept)

        answer = ok(client.post(f"{path}/classify?keep=all", files=files(seeds=[7, 8])))
        assert [each["label"] is not None for each in answer["predictions"]] == [True] * 4
        assert [each["code"] for each in answer["warnings"]] == ["pool_full"]
        refused(client.post(f"{path}/pool", files=files(seeds=[20])), 413, "pool_full")
        assert ok(client.delete(f"{path}/pool", headers={"If-Match": view}))["pool_count"] == 0


def test_activity_sums_replicas_and_strangers_raise_drift(service, real):
    path = create(service.client, files(SHAPES, range(4)))
    classify(service.client, path, files(SHAPES, [10]))
    wait_until(lambda: real.client.get(f"{path}/activity").json()["days"])
    wait_until(lambda: real.client.get(path).status_code != 503)  # it has another checkpoint, so it rebuilds
    classify(real.client, path, files(SHAPES, [11]))
    classify(real.client, path, files(SHAPES, [11]), activity=False)
    activity = ok(real.client.get(f"{path}/activity"))
    [day] = activity["days"]
    assert (day["queries"], sum(day["labels"].values()), activity["drift"]) == (6, 6, False)

    classify(real.client, path, files(["dots", "grid"], range(30)))
    assert ok(real.client.get(f"{path}/activity"))["drift"]
    assert metric(real.client, "fewsight_drifting_episodes") >= 1
    id_ = path.rpartition("/")[2]
    assert id_ not in real.client.get("/metrics").text
    assert any(id_ in line and "drifting" in line for line in real.log.splitlines())


def test_a_zip_of_splits_fills_the_support_and_the_holdout(client):
    def data_set(seed):
        splits = enumerate(("train", "test"), start=seed)
        return make_zip({f"{split}/{shape}/1.png": png(shape, n) for n, split in splits for shape in SHAPES})

    episode = ok(client.post("/episodes", content=data_set(0)), 201)
    assert (set(names(episode)), episode["image_count"], episode["holdout_count"]) == (set(SHAPES), 3, 3)
    for seed, tail, counts in ((2, "support", (6, 6)), (4, "holdout", (6, 9))):
        episode = ok(client.post(f"/episodes/{episode['id']}/{tail}", content=data_set(seed)))
        assert (episode["image_count"], episode["holdout_count"]) == counts
