"""Which frames are taken from a video, and how they look. The commands' and the client's tests classify them."""

import sys
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from fewsight_client import FewsightError, ImageError, Offline
from fewsight_client.video import Frame, frames
from tests.batch.archives import COLOURS, colour_model
from tests.drawing import grainy
from tests.videos import write_video


def greys(count):
    """A frame's brightness tells its number."""
    return [Image.new("RGB", (32, 32), (8 * number,) * 3) for number in range(count)]


def taken(path, fps):
    return [(time, round(image.getpixel((9, 9))[0] / 8)) for time, image in frames(path, fps)]


def corners():
    image = Image.new("RGB", (96, 48), (200, 40, 40))
    image.paste((30, 160, 60), (48, 0, 96, 24))
    image.paste((40, 60, 210), (0, 24, 48, 48))
    image.paste((230, 230, 230), (48, 24, 96, 48))
    return image


def assert_alike(image, expected, within=4):
    assert image.size == expected.size
    centres = [(image.width * x // 4, image.height * y // 4) for x in (1, 3) for y in (1, 3)]
    seen, wanted = (np.array([each.getpixel(at) for at in centres]) for each in (image, expected))
    assert np.abs(seen - wanted).max() <= within


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.webm", "libvpx"),
        ("a.avi", "mpeg4"),
        ("a.ts", "libx264"),  # whose clock doesn't start at 0
        ("a.h264", "libx264"),  # which has no clock
        ("12:30 é.MOV", "libx264"),
    ],
)
def test_frames_come_at_the_rate_with_their_times(name, codec, tmp_path):
    path = write_video(tmp_path / name, greys(25), codec=codec)
    assert taken(path, 2) == [(0, 0), (0.5, 5), (1, 10), (1.5, 15), (2, 20)]
    assert taken(path, 0.5) == [(0, 0), (2, 20)]
    assert taken(path, 1000) == [(number / 10, number) for number in range(25)]


def test_the_videos_own_rate_gives_every_frame_and_an_uneven_one_its_true_times(tmp_path):
    assert len(taken(write_video(tmp_path / "a.mkv", greys(30), rate=30), 30)) == 30
    uneven = write_video(tmp_path / "b.mp4", greys(5), times=[0, 100, 3400, 3500, 4000])
    assert taken(uneven, 1) == [(0, 0), (3.4, 2), (4, 4)]


def test_joined_recordings_count_on(tmp_path):
    part = write_video(tmp_path / "a.ts", greys(30)).read_bytes()
    (tmp_path / "b.ts").write_bytes(2 * part)
    found = [frame.time for frame in frames(tmp_path / "b.ts") if isinstance(frame, Frame)]
    assert found == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phones_rotation_is_honoured(degrees, mirrored, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)  # anticlockwise, and then mirrored

    ((_, image),) = frames(write_video(tmp_path / "a.mp4", [corners()], prepare=prepare))
    turned = corners().rotate(degrees, expand=True)
    assert_alike(image, ImageOps.mirror(turned) if mirrored else turned)


@pytest.mark.parametrize(("colorspace", "tag", "color_range"), [("ITU709", 1, 1), ("ITU601", 6, 2)])
def test_colours_and_wide_pixels_are_as_a_player_shows_them(colorspace, tag, color_range, tmp_path):
    def prepare(stream):
        context = stream.codec_context
        context.colorspace, context.color_range, context.sample_aspect_ratio = tag, color_range, Fraction(2)

    convert = {"dst_colorspace": colorspace, "dst_color_range": color_range}
    ((_, image),) = frames(write_video(tmp_path / "a.mp4", [corners()], prepare=prepare, convert=convert))
    assert_alike(image, corners().resize((192, 48)))


def test_a_phones_hdr_is_brought_to_srgb(tmp_path):
    def prepare(stream):
        stream.pix_fmt, context = "yuv420p10le", stream.codec_context
        context.colorspace, context.color_primaries, context.color_trc = 9, 9, 18  # BT.2020 and HLG

    red = Image.new("RGB", (32, 32), (150, 100, 90))
    ((_, image),) = frames(
        write_video(tmp_path / "a.mov", [red], prepare=prepare, convert={"dst_colorspace": "BT2020"})
    )
    r, g, b = image.getpixel((9, 9))
    assert r / g > 1.1 * 150 / 100  # the same numbers mean a purer colour in the wider gamut
    assert g > b


def test_damage_is_an_error_in_its_place_and_no_smeared_frame_is_given(tmp_path):
    path = write_video(
        tmp_path / "a.mp4", [grainy(20, seed, 64) for seed in range(30)], g="10", bf="0", sc_threshold="0"
    )
    sound = {time: image.tobytes() for time, image in frames(path, 10)}
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][13]
    data = bytearray(path.read_bytes())
    data[start + size // 2 : start + size] = bytes(size - size // 2)
    path.write_bytes(data)
    found = list(frames(path, 10))
    assert (found[13].code, found[13].time) == ("damaged_video", 1.3)
    del found[13]
    assert {time: image.tobytes() for time, image in found} == {
        t: sound[t] for t in sound if not 1.3 <= t < 2
    }


def test_a_video_that_is_cut_short_says_so_after_its_frames(tmp_path):
    path = write_video(tmp_path / "a.mkv", [grainy(20, seed, 64) for seed in range(20)], rate=2)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *sound, error = frames(path)
    assert [frame.time for frame in sound[:3]] == [0, 1, 2]
    assert (error.code, "10.0 seconds" in error.message) == ("damaged_video", True)


def test_what_is_no_video_is_one_error(tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"junk" * 100)
    (tmp_path / "empty.mp4").touch()
    with wave.open(str(tmp_path / "sound.mkv"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    known = write_video(tmp_path / "known.avi", greys(2), codec="mpeg4").read_bytes()
    (tmp_path / "unknown codec.avi").write_bytes(known.replace(b"FMP4", b"QQQQ"))
    for name in ("junk.mp4", "empty.mp4", "sound.mkv", "unknown codec.avi", "missing.mp4"):
        (error,) = frames(tmp_path / name)
        assert isinstance(error, ImageError)
        assert error.code == ("unreadable_file" if name == "missing.mp4" else "unreadable_video")


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_the_rate_is_a_number_above_0(fps):
    with pytest.raises(FewsightError, match="fps"):
        frames("a.mp4", fps)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(FewsightError, match=r"pip install 'fewsight\[video\]'"):
        frames("a.mp4")


def test_an_exported_model_answers_each_frame(tmp_path):
    (tmp_path / "model.onnx").write_bytes(colour_model())
    clip = write_video(tmp_path / "a.mp4", [Image.new("RGB", (32, 32), colour) for colour in COLOURS], rate=2)
    answers = Offline(tmp_path / "model.onnx").classify_video(clip, fps=2)
    assert [(each.time, each.decision) for each in answers] == [(0, "red"), (0.5, "lime"), (1, "blue")]
