import base64
import gzip
import unicodedata

import pytest
from PIL import Image

from tests.drawing import draw, encode
from tests.service.helpers import assert_same_answers, classify, create, files, names, ok, png, refused
from tests.zips import make_zip

LABELS = ["Grünfink", "寿司", '12" pizza', "AC/DC", "{a}:b", "name", "50% <b>"]


def as_json(parts, prefix=""):
    return {
        "images": [
            {"label": label, "name": name, "data": prefix + base64.b64encode(data).decode()}
            for label, (name, data) in parts
        ]
    }


def as_zip(parts):
    return make_zip({f"{label}/{name}": data for label, (name, data) in parts})


def test_multipart_zip_and_json_give_the_same_episode_and_the_same_answers(client):
    queries = files(seeds=[7, 8])
    expected = classify(client, create(client), queries)
    for body in (
        lambda parts: {
            "content": as_zip(parts),
            "headers": {"content-type": "application/x-www-form-urlencoded"},
        },
        lambda parts: {"json": as_json(parts)},
        lambda parts: {"json": as_json(parts, "data:image/png;base64,")},
    ):
        response = client.post("/episodes", **body(files()))
        assert names(ok(response, 201)) == {
            "circle": ["circle0.png", "circle1.png"],
            "cross": ["cross0.png", "cross1.png"],
        }
        answers = ok(client.post(f"{response.headers['location']}/classify", **body(queries)))
        assert_same_answers(answers["predictions"], expected)


def test_base64_may_be_wrapped_url_safe_or_unpadded_but_a_url_is_not_fetched(client):
    data = png("ring")
    forms = [base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"="), b"http://localhost/a.png"]
    body = {"images": [{"data": form.decode()} for form in forms]}
    wrapped, bare, url = ok(client.post(f"{create(client)}/classify", json=body))["predictions"]
    assert_same_answers([wrapped], [bare])
    assert url["error"]["code"] == "invalid_base64"


def test_a_raw_image_is_known_by_its_bytes_and_needs_a_label(client):
    raw = {"content": png("ring"), "headers": {"content-type": "text/plain"}}
    episode = ok(client.post("/episodes", params={"label": " ring ", "filename": "r.jpg"}, **raw), 201)
    assert names(episode) == {"ring": ["r.jpg"]}
    assert "?label=" in refused(client.post("/episodes", **raw), 422, "missing_label")["detail"]


@pytest.mark.parametrize(
    "body", [{"files": files()}, {"content": as_zip(files())}, {"json": as_json(files())}]
)
def test_a_label_in_the_query_gives_one_class_to_the_whole_body(client, body):
    episode = ok(client.post("/episodes", params={"label": "all"}, **body), 201)
    assert (list(names(episode)), episode["image_count"]) == (["all"], 4)


def test_labels_and_names_stay_the_users_text(client):
    parts = [(label, (f"{label}.png", png("dots", seed))) for seed, label in enumerate(LABELS)]
    for body in ({"files": parts}, {"json": as_json(parts)}):
        assert names(ok(client.post("/episodes", **body), 201)) == {
            label: [f"{label}.png"] for label in LABELS
        }


def test_a_macos_zip_has_a_wrapper_sidecars_and_decomposed_unflagged_names(client):
    finch = unicodedata.normalize("NFD", "Grünfink")
    members = {
        f"birds/{finch}/a.png": png("ring"),
        "birds/寿司/deep/b.png": png("grid"),
        "birds/.DS_Store": b"\0",
        "birds/寿司/Thumbs.db": b"\0",
        f"__MACOSX/birds/{finch}/._a.png": b"\0",
    }
    episode = ok(client.post("/episodes", content=make_zip(members, encoding="utf-8")), 201)
    assert names(episode) == {"Grünfink": ["a.png"], "寿司": ["b.png"]}
    assert [warning["code"] for warning in episode["warnings"]] == ["not_an_image"]


def test_a_windows_zip_asks_for_its_encoding(client):
    data = make_zip({"Grünfink\\a.png": png("ring"), "x\\b.png": png("grid")}, encoding="cp850", system=0)
    assert "zip_encoding" in refused(client.post("/episodes", content=data), 422, "zip_encoding")["detail"]
    assert "Grünfink" in names(ok(client.post("/episodes?zip_encoding=cp850", content=data), 201))


def test_more_than_a_thousand_files_come_in_one_multipart_body(client):
    parts = [(f"c{seed % 3}", ("a.png", encode(Image.new("RGB", (4, 4), seed)))) for seed in range(1001)]
    assert ok(client.post("/episodes", files=parts), 201)["image_count"] == 1001


def test_the_same_bytes_are_skipped_within_a_class_and_noted_across_classes(client):
    same = png("ring")
    parts = [("a", ("1.png", same)), ("a", ("2.png", same)), ("b", ("3.png", same))]
    episode = ok(client.post("/episodes", files=parts), 201)
    assert names(episode) == {"a": ["1.png"], "b": ["3.png"]}
    assert [(warning["code"], warning["name"]) for warning in episode["warnings"]] == [
        ("duplicate_image", "2.png"),
        ("duplicate_across_classes", "3.png"),
    ]


def test_every_unreadable_image_is_named_and_nothing_is_stored(client, valkey):
    jpeg = encode(draw("grid"), "JPEG")
    bad = {"empty.png": b"", "cut.jpg": jpeg[: len(jpeg) // 2], "text.png": b"hello", "again.png": b""}
    parts = files() + [("bad", item) for item in bad.items()]
    problem = refused(client.put("/episodes/half", files=parts), 422, "unreadable_images")
    assert [(error["index"], error["name"], error["code"]) for error in problem["errors"]] == [
        (4, "empty.png", "empty_file"),
        (5, "cut.jpg", "corrupt_image"),
        (6, "text.png", "unsupported_format"),
        (7, "again.png", "empty_file"),
    ]
    assert valkey.client.keys("*half*") == []


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 1)])
def test_a_dot_or_a_sliver_is_an_image_like_any_other(client, size):
    odd = [("odd", ("odd.png", encode(Image.new("RGB", size, "red"))))]
    [answer] = classify(client, create(client, files() + odd), odd)
    assert answer["label"] == "odd"


def multipart(body, content_type="multipart/form-data; boundary=b"):
    return {"content": body, "headers": {"content-type": content_type}}


def json_text(body):
    return {"content": body, "headers": {"content-type": "application/json"}}


PART = b'--b\r\nContent-Disposition: form-data; name="%b"; filename="a.png"\r\n\r\n' + b"x\r\n"


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({}, 422, "no_images"),
        (multipart(b"--b--\r\n"), 422, "no_images"),
        ({"files": files(), "data": {"cat": "a.jpg"}}, 422, "not_a_file"),
        (multipart(PART % b"a"), 400, "invalid_multipart"),
        (multipart(b"nonsense"), 400, "invalid_multipart"),
        (multipart(b"--b\r\nX: y\r\n\r\nx\r\n--b--\r\n"), 400, "invalid_multipart"),
        (multipart(PART % b"a", "multipart/form-data"), 400, "invalid_multipart"),
        (multipart(PART % b"Gr\xfcn" + b"--b--\r\n"), 422, "invalid_label"),
        (multipart(PART % b" " + b"--b--\r\n"), 422, "invalid_label"),
        ({"json": as_json([("a\nb", ("a.png", b""))])}, 422, "invalid_label"),
        ({"json": {"images": [{"data": "AA=="}]}}, 422, "missing_label"),
        ({"json": {"images": [], "method": "ipn"}}, 422, "invalid_body"),
        (json_text(b'{"images": ['), 400, "invalid_json"),
        (json_text(b'{"images": [{"label": "\\ud800", "data": ""}]}'), 400, "invalid_json"),
        (json_text(b"[" * 10_000), 400, "invalid_json"),
        (json_text(b"[" + b"0," * 800_000 + b"0]"), 413, "request_too_large"),
        ({"content": as_zip(files())[:-30]}, 400, "bad_zip"),
        ({"content": make_zip({"a.png": png("ring"), "b/c.png": png("ring")})}, 422, "image_outside_class"),
        (
            {"content": gzip.compress(b"x"), "headers": {"content-encoding": "gzip"}},
            415,
            "unsupported_encoding",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_a_named_refusal(client, request_, status, code):
    refused(client.post("/episodes", **request_), status, code)


@pytest.mark.parametrize(
    "query", ["methd=ipn", "method=knn", "ttl_seconds=0", "name=a%00", "name=a&name=b", "label=Gr%FCn"]
)
def test_a_bad_parameter_is_refused(client, query):
    refused(client.post(f"/episodes?{query}", files=files()), 422, "invalid_parameter")


def test_every_real_format_is_read_as_support_and_as_a_query(client, shared_data):
    paths = [path for path in sorted((shared_data / "formats").glob("*/*")) if "LICENSE" not in path.name]
    parts = [(path.parent.name, (f"{path.stem}.jpg", path.read_bytes())) for path in paths]
    answers = classify(client, create(client, parts), parts)
    assert [answer["error"] for answer in answers] == [None] * len(paths)
