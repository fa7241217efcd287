"""The glance: a second, cheaper classifier that answers the plain cases from a smaller picture.

Each episode decides from its own support whether to glance, and how sure is sure: its images are left out in turn,
at both sizes. The constants were chosen on the validation sets.
"""

from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.episode.decide import Decision, global_stage
from fewsight.episode.state import FittedState, Glance
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.cosine import Prototypes
from fewsight.nn.grouping import Grouping
from fewsight.nn.space import ClassSpace
from fewsight.results import Options

MOST_IMAGES = 1000
"""With more, a second fit would slow each change too much."""
_FEWEST_IMAGES = 20  # that can show it to be safe
_LEAST_PAIRED = 0.9
_MOST_DOUBT = 0.2
_CAUTION = 4  # with one image in so many answered otherwise at a glance, no doubt is allowed at all
_LEAST_FAMILIAR = 0.2  # whatever might be unknown gets the full look
_WORTHWHILE = 0.5  # the share that must be answered by it, as it costs the others a third more


def may_glance(grouping: Grouping, images: int) -> bool:
    """Say whether the support can show a glance to be safe. `grouping` is of the distinct ones of its `images`."""
    is_sized = len(grouping.index) >= _FEWEST_IMAGES and images <= MOST_IMAGES
    return grouping.way > 1 and is_sized and float((grouping.sizes > 1).float().mean()) >= _LEAST_PAIRED


def sure_from(
    space: ClassSpace, prototypes: Prototypes, full_guesses: Tensor, logit_scale: Tensor
) -> Tensor | None:
    """Find the confidence above which a glance answers, or None if too few would. No left-out error reaches it."""
    rows = space.grouping.left_out_rows
    scores = space.calibration.scores(prototypes.left_out(rows))
    confidence, guesses = (logit_scale * space.calibration.scale * scores).softmax(1).max(1)
    slips = guesses != full_guesses[rows]
    least = (1 - _MOST_DOUBT * (1 - _CAUTION * slips.float().mean())).maximum((confidence * slips).max())
    is_answered = (confidence > least) & (space.calibration.familiarity(scores.amax(1)) >= _LEAST_FAMILIAR)
    return least if is_answered.float().mean() >= _WORTHWHILE else None


def glance_for(state: FittedState, options: Options) -> Glance | None:
    """Give the episode's glance, unless the options need patches, other images or, as a promise does, full looks."""
    needs_more = options.promises or options.regions or options.transductive or options.use_pool
    return (
        None
        if options.effort == "full" or needs_more or options.unknown_below > _LEAST_FAMILIAR / 2
        else state.glance
    )


@inference()
def decide_at_a_glance(
    heads: Heads, state: FittedState, glances: Tensor, options: Options
) -> tuple[list[int], Decision]:
    """Give the rows of the queries that a glance is enough for, and the decision on those."""
    decision = global_stage(heads, state.at_a_glance(), Features.without_patches(glances), options)
    assert state.glance
    is_sure = (decision.probabilities.amax(1) > state.glance.sure_from) & ~decision.close
    rows = (is_sure & (decision.familiarity >= _LEAST_FAMILIAR)).nonzero()[:, 0].tolist()
    return rows, decision[rows]
