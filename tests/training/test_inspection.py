from PIL import Image

from fewsight.datasets.listing import Entry
from fewsight_service.example.plates import plate
from fewsight_training.evaluation.inspection import InspectionSet, draw, score_set


def test_no_part_is_both_support_and_query():
    entries = [
        Entry(label, f"{part}-{shot}.png", "", 0, bytes)
        for label in ("good", "crack")
        for part in range(8)
        for shot in range(3)
    ]
    support, queries = (
        {(entries[at].label, entries[at].name[0]) for at in places} for places in draw(entries, 0)
    )
    assert (support & queries, len(queries)) == (set(), 8)
    assert [entries[at].label for at in draw(entries, 0).support] == ["good"] * 10 + ["crack"] * 5


def test_a_drawn_set_is_scored_against_its_masks(model, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "cache"))
    for kind, count in (("good", 6), ("pit", 4)):
        for folder in ("test", "masks"):
            (tmp_path / folder / kind).mkdir(parents=True)
        for part in range(count):
            picture, box = plate(kind, part)
            picture.save(tmp_path / "test" / kind / f"{part}-0.png")
            (mask := Image.new("L", (100, 100))).paste(255, [round(100 * side) for side in box])
            mask.save(tmp_path / "masks" / kind / f"{part}-0.png")
    scores = score_set(InspectionSet(model, tmp_path, "test"), 1, ["standard"])
    ours = scores["normal, standard detail"]
    assert [ours[name].value for name in ("AUROC", "balanced accuracy", "on target")] == [100] * 3
    assert set(scores["good images alone: nearest patch"]) == {"AUROC", "on target"}
