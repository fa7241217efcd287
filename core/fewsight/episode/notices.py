"""What a fit has to say of its support."""

from collections import defaultdict
from collections.abc import Callable
from statistics import median

from fewsight.episode.state import FittedState
from fewsight.episode.study import Study
from fewsight.results import PATCHES, Detail, Notice

_NOT_APART = (
    "Left out in turn, the support images are told apart little better than by chance, so answers are unsure."
)
WEAK = (
    "weak_episode",
    f"{_NOT_APART} Check the labels, add images, or merge classes that look alike. If the classes differ only by a "
    "small defect, name the one that has none as `normal`.",
)
_WEAK_INSPECTION = (
    "weak_episode",
    f"{_NOT_APART} Check the labels, add images, mark the defects with `boxes`, or set `detail` to high.",
)
_ONE_NORMAL = (
    "weak_episode",
    "One normal image can't show how normal images vary, so `anomaly` is a guess. Add more.",
)
_PIXELS_OF_A_PATCH = 14 * 14
_MOST_GROUPS_NAMED = 50


def of_inspection(study: Study, classes: int, *, is_weak: bool) -> tuple[tuple[str, str], ...]:
    warnings = [_WEAK_INSPECTION if classes > 1 else _ONE_NORMAL] * is_weak
    surfaces = study.surfaces.values()
    detail: Detail = "standard" if all(surface.fine is None for surface in surfaces) else "high"
    held, wanted = round(median(surface.pixels for surface in surfaces)), PATCHES[detail] * _PIXELS_OF_A_PATCH
    if held < 0.75 * wanted:
        message = (
            f"The pictures are too small for {detail} detail: they have about {held:,} pixels, and are enlarged to "
            f"{wanted:,}. If the originals are larger, replace the support with them: an episode keeps larger "
            "pictures once it has `normal`."
        )
        warnings.append(("small_pictures", message))
    return tuple(warnings)


def notices(state: FittedState, name_of: Callable[[int], str]) -> list[Notice]:
    """`name_of` takes an image's place in the support as given."""
    members = defaultdict(list)
    for place, group in enumerate(state.twins.tolist()):
        members[group].append(place)
    groups = [list(map(name_of, places)) for places in members.values() if len(places) > 1]
    found = [
        Notice(
            "near_duplicates",
            names[0],
            f"These are nearly the same image, so they count as one: {', '.join(names)}.",
        )
        for names in groups[:_MOST_GROUPS_NAMED]
    ]
    if rest := len(groups) - len(found):
        found.append(
            Notice(
                "near_duplicates", None, f"{rest:,} more groups of near-duplicates each count as one image."
            )
        )
    return found + [Notice(code, None, message) for code, message in state.warnings]
