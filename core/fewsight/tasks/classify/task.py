"""Fits a classifier of whole images."""

from fewsight.nn import Heads
from fewsight.tasks.base import NOT_APART, FittedTask, Task, TaskFit, WholeImageFit
from fewsight.tasks.classify.audit import audit

_WEAK = (
    "weak_episode",
    f"{NOT_APART} Check the labels, add images, or merge classes that look alike. If the classes differ only by a "
    "small defect, name the one that has none as `normal`.",
)


class Classification(Task):
    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit:
        ordered, embeddings, space, prototypes = whole
        logit_scale, is_weak, flags_suspects = audit(heads, embeddings, space, prototypes, ordered.unrelated)
        judge = space.unweighted(embeddings) if is_weak else prototypes
        guesses, doubt, rival = (column[ordered.group] for column in space.left_out(judge))
        significance, airn = space.significance[ordered.group], heads.config.airn
        return TaskFit(
            FittedTask(space=space, logit_scale=logit_scale),
            guesses=guesses,
            significance=significance,
            suspect=(significance < airn.suspect_below) & (flags_suspects and airn.variant == "general"),
            doubt=doubt,
            rival=rival,
            warnings=(_WEAK,) * is_weak,
            may_glance=not is_weak,
        )
