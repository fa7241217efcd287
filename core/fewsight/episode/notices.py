"""What a fit has to say of its support."""

from collections import defaultdict
from collections.abc import Callable

from fewsight.episode.state import FittedState
from fewsight.results import Notice

_MOST_GROUPS_NAMED = 50


def notices(state: FittedState, name_of: Callable[[int], str]) -> list[Notice]:
    """List the fit's warnings. `name_of` takes an image's place in the support as given."""
    members = defaultdict(list)
    for place, group in enumerate(state.near_duplicates.tolist()):
        members[group].append(place)
    groups = [list(map(name_of, places)) for places in members.values() if len(places) > 1]
    if state.task.finder:  # parts of one kind are meant to look alike
        groups = []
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
