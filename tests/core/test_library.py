import io
import itertools
import subprocess
import sys
from dataclasses import is_dataclass

import pytest
from PIL import Image, ImageSequence

import fewsight
from fewsight import Classifier, FewsightError, ImageError, results
from fewsight.encoder import Encoder
from tests.drawing import draw, encode, png, write_classes
from tests.rounding import same
from tests.zips import make_zip

SHAPES = ("circle", "triangle", "cross")


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fewsight.model.cache.cache_dir", lambda: folder)
        yield folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("shapes"), SHAPES, count=3)


@pytest.fixture(scope="module")
def classifier(folder):
    return Classifier.from_folder(folder)


@pytest.fixture
def embedded(monkeypatch):
    """Grows by one for each image that goes through the encoder."""
    images, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, pixels: images.extend(pixels) or encode(self, pixels))
    return images


def test_importing_the_package_does_not_import_torch():
    code = "import sys, fewsight, fewsight.datasets.folders; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_every_type_that_the_library_returns_is_exported():
    returned = [kind for kind in vars(results).values() if is_dataclass(kind) and kind is not results.Options]
    assert [getattr(fewsight, kind.__name__) for kind in returned] == returned
    assert {kind.__name__ for kind in returned} < set(fewsight.__all__)


def test_a_folder_of_class_folders_classifies_new_images(classifier):
    assert classifier.classes == ("circle", "cross", "triangle")
    for shape in SHAPES:
        prediction = classifier.classify(png(shape, seed=9))
        assert prediction.label == shape
        assert {classifier.support[item.index].label for item in prediction.evidence} == {shape}
    assert sum(image.weight for image in classifier.support) == pytest.approx(3, abs=1e-4)
    assert classifier.report().accuracy == 1


def test_a_path_its_bytes_and_its_pil_image_get_one_answer(classifier, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    (path := tmp_path / "turned.png").write_bytes(encode(draw("triangle", 9).convert("P"), exif=exif))
    with Image.open(path) as image:
        answers = list(classifier.classify_many([path, str(path), path.read_bytes(), image]))
    assert [answer.familiarity for answer in answers] == pytest.approx([answers[0].familiarity] * 4, abs=1e-3)
    assert {answer.label for answer in answers} == {"triangle"}


def test_frames_that_share_one_object_are_each_classified(classifier):
    first, *rest = (draw(shape, 9) for shape in SHAPES)
    with Image.open(io.BytesIO(encode(first, "TIFF", save_all=True, append_images=rest))) as film:
        assert (
            tuple(answer.label for answer in classifier.classify_many(ImageSequence.Iterator(film))) == SHAPES
        )


def test_a_zip_and_images_in_memory_give_the_same_classifier(classifier, folder, tmp_path):
    paths = sorted(folder.glob("*/*"))
    files = {f"shapes/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths}
    (tmp_path / "shapes.zip").write_bytes(make_zip(files))
    zipped = Classifier.from_folder(tmp_path / "shapes.zip")
    in_memory = Classifier.from_images(
        {shape: [draw(shape, n) for n in range(3)] for shape in sorted(SHAPES)}
    )
    weights = pytest.approx([image.weight for image in classifier.support], abs=1e-3)
    assert [image.weight for image in zipped.support] == weights
    assert [image.weight for image in in_memory.support] == weights


def test_an_unreadable_query_keeps_its_place(classifier, tmp_path):
    with Image.open(io.BytesIO(png("ring")[:200])) as truncated:
        answers = list(classifier.classify_many([b"text", png("cross", 9), tmp_path / "gone.png", truncated]))
    outcomes = [answer.code if isinstance(answer, ImageError) else answer.label for answer in answers]
    assert outcomes == ["unsupported_format", "cross", "unreadable_file", "corrupt_image"]
    with pytest.raises(ImageError, match="empty"):
        classifier.classify(b"")


def test_an_endless_stream_is_answered_as_it_comes(classifier):
    answers = classifier.classify_many(itertools.chain([png("cross", 9)], itertools.repeat(b"")))
    assert next(answers).label == "cross"


def test_options_reach_the_model(classifier):
    prediction = classifier.classify(png("cross", 9), method="ipn", top_k=1, tau0=1e30, unknown_below=1)
    assert (len(prediction.scores), prediction.stage, prediction.unknown) == (1, "local", True)
    answers = classifier.classify_many([png(shape, 9) for shape in SHAPES], transductive=True)
    assert tuple(answer.label for answer in answers) == SHAPES


def test_mistakes_are_named(classifier, folder):
    with pytest.raises(FewsightError, match="Only the icrl method"):
        classifier.classify_many([], method="ipn", transductive=True)
    with pytest.raises(TypeError, match="one path"):
        classifier.classify_many(str(folder))
    with pytest.raises(TypeError, match="not int"):
        classifier.classify(3)
    with pytest.raises(FewsightError, match="'dog' has no images"):
        Classifier.from_images({"cat": [png("ring")], "dog": []})
    with pytest.raises(FewsightError, match="outside any class"):
        Classifier.from_folder(folder / "circle")


def test_unreadable_support_is_an_error_unless_it_may_be_skipped():
    images = {"circle": [png("circle"), b"text"]}
    with pytest.raises(ImageError, match=r"1 of 2 support images can't be read. circle\[1\]: "):
        Classifier.from_images(images)
    classifier = Classifier.from_images(images, skip_unreadable=True)
    assert [image.name for image in classifier.support] == ["circle[0]"]
    assert (classifier.warnings[0].code, classifier.warnings[0].name) == ("unreadable_image", "circle[1]")


def test_a_duplicate_is_skipped_within_a_class_and_kept_across_classes():
    circle, cross = png("circle"), png("cross")
    classifier = Classifier.from_images({"a": [circle, circle], "b": [cross, circle]})
    assert [image.name for image in classifier.support] == ["a[0]", "b[0]", "b[1]"]
    named = [(notice.code, notice.name) for notice in classifier.warnings if notice.name]
    assert named == [("duplicate_image", "a[1]"), ("duplicate_across_classes", "b[1]")]


def test_a_second_run_embeds_only_what_is_new(classifier, folder, embedded):
    assert Classifier.from_folder(folder).support == same(classifier.support)
    assert len(embedded) == 0
    Classifier.from_images({"renamed": [png("circle"), png("dots", 77)]})
    assert len(embedded) == 1


def test_a_damaged_cache_is_mended(classifier, cache, embedded):
    for path in cache.glob("features/*/*"):
        path.write_bytes(path.read_bytes()[:-100])
    for _ in range(2):
        assert Classifier.from_images({"circle": [png("circle")]}).classes == ("circle",)
    assert len(embedded) == 1


def test_a_cache_that_cannot_be_written_only_costs_time(classifier, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr("fewsight.model.cache.cache_dir", lambda: tmp_path / "file")
    steps = []
    made = Classifier.from_images(
        {"ring": [png("ring"), png("ring", 1)]}, progress=lambda *step: steps.append(step)
    )
    assert (made.classes, steps) == (("ring",), [(1, 2), (2, 2)])
