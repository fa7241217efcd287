import pytest

from fewsight_service.episodes.planning import edits
from fewsight_service.problems import ConflictError, InvalidError
from fewsight_service.records import StoredImage


def manifest(**classes):
    """Each letter is an image; its digest is the letter in lower case."""
    return {label: [StoredImage(id_, id_, id_.lower(), 1) for id_ in text] for label, text in classes.items()}


def shown(edited):
    return [(label, "".join(image.id for image in images)) for label, images in edited[0].items()]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"x": "w"}, [("w", "ab"), ("y", "c"), ("z", "d")]),
        ({"x": "y", "y": "x"}, [("y", "ab"), ("x", "c"), ("z", "d")]),
        ({"x": "y", "y": "w"}, [("y", "ab"), ("w", "c"), ("z", "d")]),
        ({"x": "x"}, [("x", "ab"), ("y", "c"), ("z", "d")]),
    ],
)
def test_renames_happen_all_at_once_and_keep_the_order(names, expected):
    assert shown(edits.rename(manifest(x="ab", y="c", z="d"), names, merge=False)) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [({"x": "z"}, [("y", "c"), ("z", "Bda")]), ({"x": "w", "y": "w"}, [("w", "abc"), ("z", "Bd")])],
)
def test_joining_classes_needs_merge_and_drops_duplicates(names, expected):
    classes = manifest(x="ab", y="c", z="Bd")
    with pytest.raises(ConflictError):
        edits.rename(classes, names, merge=False)
    assert shown(edits.rename(classes, names, merge=True)) == expected


def test_renaming_a_class_that_is_not_there_is_an_error():
    with pytest.raises(InvalidError, match="'q'"):
        edits.rename(manifest(x="a"), {"q": "r"}, merge=False)
