"""An animation is read as its first frame, and every way in says so."""

from tests.drawing import draw, encode
from tests.service.helpers import png
from tests.service.test_staging import stage
from tests.zips import make_zip

GIF = encode(draw("circle", 1, 48), "GIF", save_all=True, append_images=[draw("cross", 1, 48)])
FILES = {"circle/1.gif": GIF, "cross/1.png": png("cross", 0, 48)}


def warned(response):
    return [each["name"] for each in response.json()["warnings"] if each["code"] == "first_frame_only"]


def test_a_zip_an_upload_in_parts_and_a_query_are_warned_of(client):
    path = "/episodes/animated"
    assert warned(client.put(path, content=make_zip(FILES))) == ["circle/1.gif"]
    assert warned(client.put(path, params={"upload": stage(client, FILES)})) == ["circle/1.gif"]
    assert warned(client.post(f"{path}/classify?filename=q.gif", content=GIF)) == ["q.gif"]
    assert warned(client.post(f"{path}/classify", content=FILES["cross/1.png"])) == []
