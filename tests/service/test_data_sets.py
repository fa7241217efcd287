"""A data set gives the same episode by every way in."""

import io

import pytest

from fewsight import Classifier
from fewsight_client import ApiError, Client
from tests import data_sets as sets
from tests.service.helpers import names, ok, png, refused
from tests.service.test_staging import contents, stage
from tests.zips import make_zip, read_zip

WITHOUT_MASKS = {path: data for path, data in sets.mvtec().items() if "mask" not in path}


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


@pytest.mark.parametrize(
    ("files", "normal", "counts"),
    [(sets.mvtec(), "good", (2, 0)), (WITHOUT_MASKS, "good", (2, 0)), (sets.kaggle(), None, (0, 1))],
    ids=["MVTec AD", "without masks", "Kaggle"],
)
def test_a_zip_the_client_and_the_library_agree(files, normal, counts, service, tiny, tmp_path):
    client, files = service.client, dict(sorted(files.items()))
    episode = ok(client.post("/episodes", content=make_zip(files)), 201)
    assert (episode["normal"], episode["holdout_count"], episode["pool_count"]) == (normal, *counts)
    with Client(service.url, on_warning=lambda notice: None) as api:
        pushed = api.create(write(tmp_path, files))
    assert contents(client, f"/episodes/{pushed.id}") == contents(client, f"/episodes/{episode['id']}")
    classifier = Classifier.from_folder(tmp_path, checkpoint=tiny, device="cpu")
    assert (classifier.normal, list(classifier.classes)) == (normal, list(names(episode)))


def test_masks_keep_a_staged_upload_large_enough_to_inspect(client):
    for files, source in ((sets.mvtec(), "folder"), ({"plates.zip": make_zip(sets.mvtec())}, "picked")):
        upload = stage(client, files, source=source)
        path = "/episodes/" + ok(client.post("/episodes", params={"upload": upload}), 201)["id"]
        held = read_zip(io.BytesIO(client.get(f"{path}/export").content)).others["holdout"]
        assert {each.label: each.boxes for each in held} == {"good": (), "crack": ((0, 0, 0.5, 0.5),)}


def test_a_flat_zip_in_a_form_is_labelled_by_its_own_files_if_they_say_anything(client):
    images = {"a.png": png("circle", 0, 48), "b.png": png("cross", 0, 48)}
    for text, expected in (
        ({"train.csv": "id,label\na,x\nb,y"}, {"x": ["a.png"], "y": ["b.png"]}),
        ({"camera.json": {"gain": 2}}, {"field": ["a.png", "b.png"]}),
    ):
        assert (
            names(ok(client.post("/episodes", files={"field": sets.zipped(images | text)}), 201)) == expected
        )


def test_a_box_is_measured_against_the_original_and_a_fault_changes_nothing(service, tmp_path):
    files = {
        "a.jpg": sets.frame(size=(2000, 1000)),
        "a.xml": sets.voc_file([("gear", (1900, 0, 2100, 50))], (0, 0)).encode(),
    }
    cause, path = "a.jpg, which is 2000 × 1000 pixels", "/episodes/misfit"
    assert cause in refused(service.client.put(path, content=make_zip(files)), 422, "invalid_box")["detail"]
    with Client(service.url) as api, pytest.raises(ApiError, match=cause):
        api.create(write(tmp_path, files), id="misfit")
    assert service.client.get(path).status_code == 404
