"""Episodes with a normal class, on drawn plates and the real model."""

import functools
from dataclasses import asdict

import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from fewsight import Classifier, FewsightError
from fewsight.tasks.inspect import normality, vetting
from fewsight_service.example.plates import plate
from tests.drawing import encode
from tests.rounding import same

KINDS = ("scratch", "pit")
image = functools.cache(lambda kind, seed: encode(plate(kind, seed)[0]))
SUPPORT = {"good": [image("good", n) for n in range(6)]} | {
    kind: [image(kind, n) for n in range(3)] for kind in KINDS
}
# Two good images raise an alarm, one of them as unknown. Of five defects one passes, and one gets the wrong kind.
HOLDOUT = {
    "good": [image("good", 10), image("pit", 12), image("stain", 10)],
    "scratch": [image("scratch", 10), image("pit", 11)],
    "pit": [image("pit", 10), image("good", 11)],
    "stain": [image("stain", 11)],
}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def inspector():
    return Classifier.from_images(SUPPORT, normal="good", holdout=HOLDOUT)


@pytest.fixture(scope="module")
def detector():
    return Classifier.from_images({"good": SUPPORT["good"]}, normal="good")


def centre_is_in(region, box):
    (x0, y0, x1, y1), (left, top, right, bottom) = region.box, box
    return left <= (x0 + x1) / 2 <= right and top <= (y0 + y1) / 2 <= bottom


def codes(classifier):
    return [notice.code for notice in classifier.warnings]


@pytest.mark.parametrize("method", ["icrl", "ipn"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_small_defect_is_named_and_located(inspector, kind, method):
    for seed in (10, 11):
        answer = inspector.classify(image(kind, seed), method=method, regions=True)
        assert (answer.label, answer.anomaly > 1) == (kind, True)
        assert centre_is_in(answer.regions[0], plate(kind, seed)[1])
        assert answer.regions[0].score == max(map(max, answer.heatmap))
        assert (len(answer.heatmap), len(answer.heatmap[0])) == (13, 20)  # 560 × 360


def test_a_normal_answer_has_no_regions_and_the_support_is_not_accused(inspector):
    answer = inspector.classify(image("good", 10), regions=True)
    assert (answer.label, answer.unknown, answer.anomaly < 1, answer.regions) == ("good", False, True, [])
    assert inspector.classify(image("good", 10)).heatmap is None
    assert (codes(inspector), inspector.report().accuracy) == ([], 1)
    assert not any(each.suspect for each in inspector.support)


def test_the_expected_share_of_good_parts_sets_the_odds_of_a_defect(inspector):
    def odds(classifier):
        scores = classifier.classify(image("good", 10), tau0=1).scores
        return sum(each.probability for each in scores[1:]) / scores[0].probability

    wary = Classifier.from_images(SUPPORT, normal="good", normal_share=0.5)
    assert odds(wary) == pytest.approx(9 * odds(inspector), rel=1e-3)


def test_a_kind_never_shown_and_a_blank_frame_are_unknown(inspector):
    strangers = [image("stain", 10), image("stain", 11), Image.new("RGB", (560, 360), "grey")]
    assert [answer.unknown for answer in inspector.classify_many(strangers)] == [True] * 3


def test_missed_defects_and_false_alarms_are_counted_by_what_passes(inspector):
    scores = inspector.evaluate()
    assert (scores.images, scores.accuracy, scores.missed, scores.false_alarms) == (8, 4 / 8, 1 / 5, 2 / 3)
    nothing_passes = inspector.evaluate(unknown_below=1)
    assert (nothing_passes.missed, nothing_passes.false_alarms) == (0, 1)


def test_a_promise_is_measured_on_the_inspections_own_answers(inspector):
    labelled = [(label, data) for label in SUPPORT for data in HOLDOUT[label]]
    queries = [data for _, data in labelled]
    answers = list(inspector.classify_many(queries, max_error=0.85, coverage=0.7))
    # Of seven images, the threshold lies at the second least likely label, which rounding may put on either side.
    assert sum(label in each.labels for (label, _), each in zip(labelled, answers, strict=True)) in (5, 6)
    assert any(each.accepted for each in answers)
    assert [each.accepted for each in answers if each.unknown] == [False]
    assert not inspector.classify(queries[0], max_error=0.01).accepted
    assert [each.code for each in inspector.promise_warnings(max_error=0.01)] == ["error_too_high"]


def test_a_hosts_autocast_changes_no_answer(inspector):
    expected = inspector.classify(image("pit", 10)), inspector.regions(6)
    with torch.autocast("cpu", torch.bfloat16):
        again = Classifier.from_images(SUPPORT, normal="good")
        answer, shown = again.classify(image("pit", 10)), again.regions(6)
    assert answer.confidence == pytest.approx(expected[0].confidence, abs=1e-4)
    assert shown.regions[0].score == pytest.approx(expected[1].regions[0].score, abs=1e-4)


def test_good_images_alone_make_an_anomaly_detector(detector):
    for kind in ("good", *KINDS, "stain"):
        answer = detector.classify(image(kind, 10), regions=True)
        assert (answer.label, answer.unknown, answer.anomaly > 1) == ("good", kind != "good", kind != "good")
        assert kind == "good" or centre_is_in(answer.regions[0], plate(kind, 10)[1])
    darkened = ImageEnhance.Brightness(plate("good", 10)[0]).enhance(0.05)
    assert detector.classify(darkened).unknown


def test_a_defect_filed_as_good_is_suspect_and_is_not_remembered():
    classifier = Classifier.from_images({"good": [*SUPPORT["good"], image("pit", 0)]}, normal="good")
    assert [each.suspect for each in classifier.support] == [False] * 6 + [True]
    assert centre_is_in(classifier.regions(-1).regions[0], plate("pit", 0)[1])
    assert classifier.classify(image("pit", 10)).unknown


def test_beside_classes_of_defects_too_one_filed_as_good_is_suspect():
    misfiled = SUPPORT | {"good": [*SUPPORT["good"], image("pit", 10)]}
    support = Classifier.from_images(misfiled, normal="good").support
    assert [(each.name, each.more_like) for each in support if each.suspect] == [("good[6]", "pit")]


def test_a_support_images_regions_are_its_defect_or_its_boxes(inspector):
    assert centre_is_in(inspector.regions(6).regions[0], plate("scratch", 0)[1])
    assert inspector.regions(0).regions == []
    marked = Classifier.from_images(SUPPORT, normal="good", boxes={"pit[0]": [[0.25, 0.5, 0.5, 1]]})
    shown = marked.regions(9)
    assert [region.box for region in shown.regions] == list(marked.support[9].boxes) == [(0.25, 0.5, 0.5, 1)]
    assert sum(map(sum, shown.heatmap)) / 32**2 == 0.125


def test_boxes_say_which_of_two_marks_a_class_is():
    def stacked(top, bottom, seed):
        tall = Image.new("RGB", (560, 720))
        tall.paste(plate(top, seed)[0])
        tall.paste(plate(bottom, seed + 50)[0], (0, 360))
        return tall

    # Both classes show both marks, so only the boxes can tell them apart.
    support = {kind: [stacked(*KINDS, 3 * k + n) for n in range(3)] for k, kind in enumerate(KINDS)}
    boxes = {f"{kind}[{n}]": [[0, k / 2, 1, k / 2 + 0.5]] for k, kind in enumerate(KINDS) for n in range(3)}
    support["good"] = [stacked("good", "good", n) for n in range(20, 26)]
    classifier = Classifier.from_images(support, normal="good", boxes=boxes)
    answers = classifier.classify_many([stacked("good", kind, 9) for kind in KINDS])
    assert tuple(answer.label for answer in answers) == KINDS


def test_high_detail_has_four_times_the_patches_and_says_if_the_pictures_are_too_small():
    fine = Classifier.from_images({"good": SUPPORT["good"][:3]}, normal="good", detail="high")
    answer = fine.classify(image("pit", 10), regions=True)
    assert (len(answer.heatmap), len(answer.heatmap[0]), codes(fine)) == (26, 39, [])
    assert centre_is_in(answer.regions[0], plate("pit", 10)[1])
    small = [plate("good", n)[0].reduce(4) for n in range(2)]
    assert "small_pictures" in codes(Classifier.from_images({"good": small}, normal="good"))


def test_a_strip_a_huge_frame_and_a_turned_file_keep_their_proportions(detector):
    pitted, box = plate("pit", 10)
    exif = Image.Exif()
    exif[274] = 6
    on_its_side = encode(pitted.transpose(Image.Transpose.ROTATE_90), exif=exif)
    queries = [
        pitted.resize((1500, 300)),
        encode(pitted.resize((5600, 3600)), "JPEG"),
        on_its_side,
        pitted.resize((900, 1)),
    ]
    strip, huge, turned, line = detector.classify_many(queries, regions=True)
    assert (len(strip.heatmap), len(strip.heatmap[0]), len(line.heatmap)) == (7, 37, 1)
    assert all(centre_is_in(answer.regions[0], box) for answer in (strip, huge, turned))


def test_neither_order_nor_names_matter(inspector):
    renamed = {label[::-1]: images[::-1] for label, images in reversed(SUPPORT.items())}
    one, other = (
        each.classify(image("pit", 10))
        for each in (inspector, Classifier.from_images(renamed, normal="doog"))
    )
    assert (other.label, other.confidence, other.anomaly) == same(("tip", one.confidence, one.anomaly))


def test_many_normal_images_are_sampled_and_their_patches_bounded(monkeypatch):
    for module, name, value in ((vetting, "SAMPLED_NORMAL", 4), (normality, "MEMORY", 400)):
        monkeypatch.setattr(module, name, value)
    classifier = Classifier.from_images(SUPPORT, normal="good")
    kept = classifier._state.task.normal_images
    assert (len(kept.means), len(kept.coarse.memory)) == (4, 400)
    assert classifier.classify(image("pit", 10)).label == "pit"


@pytest.mark.parametrize("checkpoint", ["fast", "accurate"])
def test_the_other_checkpoints_inspect_too_and_one_image_a_class_is_enough(checkpoint):
    support = {"good": SUPPORT["good"][:2], "pit": SUPPORT["pit"][:1]}
    classifier = Classifier.from_images(support, normal="good", normal_share=0.5, checkpoint=checkpoint)
    answer = classifier.classify(image("pit", 10), regions=True)
    assert answer.label == "pit"
    assert centre_is_in(answer.regions[0], plate("pit", 10)[1])


def test_one_normal_image_and_blank_ones_give_finite_answers_and_a_warning():
    for good in (SUPPORT["good"][0], Image.new("RGB", (300, 300), "white")):
        classifier = Classifier.from_images({"good": [good]}, normal="good")
        answer = classifier.classify(good, regions=True)
        assert ("weak_episode" in codes(classifier), 0 < answer.anomaly < 1e6) == (True, True)


def test_without_normal_the_regions_favour_the_label():
    def marked(seed, colour):
        picture = plate("good", seed)[0]
        picture.paste(colour, (200 + 20 * seed, 40, 300 + 20 * seed, 130))
        return picture

    classifier = Classifier.from_images(
        {colour: [marked(n, colour) for n in range(3)] for colour in ("red", "blue")}
    )
    answer = classifier.classify(ImageOps.flip(marked(3, "red")), regions=True)
    assert (answer.label, answer.anomaly) == ("red", None)
    assert centre_is_in(answer.regions[0], (260 / 560, 230 / 360, 360 / 560, 320 / 360))
    assert centre_is_in(classifier.regions(0).regions[0], (200 / 560, 40 / 360, 300 / 560, 130 / 360))
    plain = classifier.classify(ImageOps.flip(marked(3, "red")))
    assert asdict(answer) | {"heatmap": None, "regions": None} == same(asdict(plain))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"normal": "fine"}, "`normal` is 'fine', and there is no such class"),
        ({"detail": "ultra"}, "standard or high"),
        ({"boxes": {"pit[0]": [[0.5, 0.5, 1.1, 0.9]]}}, "not within the picture"),
        ({"boxes": {"pit[0]": [[0.5, 0.5, float("nan"), 0.9]]}}, "not within the picture"),
        ({"boxes": {"pit[9]": []}}, "fit 0 support images"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(FewsightError, match=words):
        Classifier.from_images(SUPPORT, **options)
