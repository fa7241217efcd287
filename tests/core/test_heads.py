"""Each formula, on numbers small enough to check by hand."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import tensor
from torch.testing import assert_close

from fewsight.backbones import Activations
from fewsight.config import CcmnetConfig, ExtractorConfig
from fewsight.encoder.bilinear import Extractor
from fewsight.encoder.nuisance import Nuisance
from fewsight.nn.calibration import LEVELS, Calibration
from fewsight.nn.ccmnet import Memory, SharedGateCcmnet
from fewsight.nn.cosine import Cosine, Prototypes
from fewsight.nn.dn4 import AddedLocalStage, dn4
from fewsight.nn.grouping import Grouping
from fewsight.nn.papers import DenseCcmnet, Gru, LocalStage, PaperAirn, SimilarityAirn, make_ccmnet
from fewsight.nn.transduction import transduce
from fewsight.nn.views import Mix
from fewsight.nn.whitening import Whitening


@pytest.fixture(autouse=True)
def _seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def unit(*values):
    return F.normalize(tensor(values, dtype=torch.float), dim=-1)


def test_the_extractor_sums_the_attended_product_of_two_layers():
    extractor = Extractor(ExtractorConfig(variant="paper"), 2, ())
    extractor.bilinear.second.weight.copy_(torch.eye(2))  # f̂ = f ⊙ (f + 1) = (2, 0) and (0, 6)
    extractor.attention.weight.copy_(tensor([[math.log(3) / 2, 0]]))  # A = 3/4 and 1/2
    embedding = extractor(Activations(tensor([[[1.0, 0], [0, 2]]]), torch.zeros(1, 0)))
    assert_close(embedding[0], unit(1.5, 3))


def test_the_general_extractor_starts_as_the_patch_mean_beside_the_summaries():
    extractor = Extractor(ExtractorConfig(), 2, (2,))
    embedding = extractor(Activations(tensor([[[3.0, 0], [0, 4]]]), tensor([[0, 7.0]])))
    assert_close(embedding, tensor([[0.6, 0.8, 0, 1]]))


def test_the_prior_metric_shrinks_the_direction_in_which_classes_vary():
    metric = Nuisance(12)
    metric.fit(torch.diag(F.pad(tensor([12.0]), (0, 11))))  # the mean eigenvalue is 1: 1 / √(1 + 12/4) = 1/2
    assert_close(metric(F.pad(tensor([[6.0, 4]]), (0, 10)))[0, :2], tensor([0.6, 0.8]))


def test_mixed_views_have_the_average_of_their_centred_cosines():
    mix = Mix(
        ("object", "layout"),
        (2, 2),
        tensor([0.75, 0.25]),
        tensor([0, 0, 1.0, 1]),
        tensor(0.0),
        (),
        tensor([]),
    )
    first, second = mix(tensor([[1.0, 0, 2, 1], [0.6, 0.8, 0, 1]]))
    assert float(first @ second) == pytest.approx(0.75 * 0.6 + 0.25 * -1)


def test_paper_airn_reads_channel_means_and_weighs_only_its_own_class_size():
    airn = PaperAirn(shots=2)
    for layer in airn.revalue[::2]:
        torch.nn.init.eye_(layer.weight)
        layer.bias.zero_()
    support = tensor([[-1, -3], [0, 2 * math.log(3)], [5, 5]])
    assert_close(airn(Prototypes(support, torch.ones(3), Grouping(tensor([2, 1])))), tensor([0.5, 0.75, 1]))


def test_similarity_weights_favour_the_typical_image():
    weights = SimilarityAirn()(
        Prototypes(tensor([[1.0, 0], [1, 0], [-1, 0]]), torch.ones(3), Grouping(tensor([3])))
    )
    assert_close(weights, tensor([1, 1, math.exp(-2)]))


def test_a_prototype_is_the_direction_of_the_weighted_sum():
    prototypes = Prototypes(torch.eye(2), tensor([0.3, 0.4]), Grouping(tensor([2])))
    assert_close(prototypes.directions, tensor([[0.6, 0.8]]))


def test_ranking_pads_the_smaller_classes():
    ranked = Grouping(tensor([1, 3])).ranked(tensor([0.1, 0.2, 0.9, 0.5]), most=2)
    assert ranked.tolist() == [[0, -1], [2, 3]]


@pytest.mark.parametrize("images", [0, 2, 9])
def test_whitening_gives_the_inverse_of_the_shrunk_scatter(images):
    residuals = torch.randn(images, 6)
    whitened = Whitening.fit(residuals)(torch.eye(6))
    assert_close(whitened @ whitened.T, (torch.eye(6) + residuals.T @ residuals).inverse())


def test_leaving_out_in_closed_form_equals_fitting_again():
    support, significance, grouping = torch.randn(7, 5), torch.rand(7) / 4 + 0.75, Grouping(tensor([4, 3]))
    cosine = Cosine("general")
    cosine.caution[0] = 0.1  # an image's influence is then in proportion to its significance
    _, prototypes = cosine(Prototypes(support, significance, grouping))
    for row in range(7):
        kept = torch.arange(7) != row
        means = grouping.mean(support, significance * kept)
        whiten = Whitening.fit(
            (prototypes.influence * kept).sqrt()[:, None] * (support - means[grouping.index])
        )
        expected = F.cosine_similarity(whiten(support[row, None]), whiten(means))
        assert_close(prototypes.left_out(tensor([row]))[0], expected, atol=1e-4, rtol=0)


def test_familiarity_is_the_level_at_each_quantile_and_falls_towards_zero_below():
    calibration = Calibration(tensor(10.0), torch.ones(1), torch.zeros(2), torch.linspace(0.1, 0.8, 8))
    assert_close(calibration.familiarity(calibration.quantiles), tensor(LEVELS))
    assert 0 <= calibration.familiarity(tensor([-0.5])) < 0.001


def test_a_noisier_prototype_has_its_cosines_raised():
    calibration = Calibration(tensor(10.0), tensor([1, 0.0]), tensor([2 * math.log(2), 1]), torch.zeros(8))
    assert_close(calibration.scores(tensor([[0.2, 0.8]])), tensor([[0.2 * 2 + 0.1, 0.8 / 2 - 0.1]]))


def test_confident_queries_pull_a_prototype_but_never_for_themselves():
    calibration = Calibration(tensor(1000.0), torch.ones(2), torch.zeros(2), torch.zeros(8))
    queries = tensor([[0.8, 0, 0.6], [0.6, 0, 0.8]])
    alone = transduce(queries[:1], torch.eye(3)[:2], torch.ones(2), calibration)
    together = transduce(queries, torch.eye(3)[:2], torch.ones(2), calibration)
    assert_close(alone / 1000, tensor([[0.8, 0]]))
    assert_close(together[0, 0] / 1000, queries[0] @ unit(1.3, 0, 0.4))


@pytest.mark.parametrize(
    ("switches", "reverse", "expected"),
    [
        ({}, False, [9, 10.5, 13.75]),  # 8 + 1; (9 + 8)/2 + 2; (10.5 + 9)/2 + 4
        ({}, True, [13, 12, 12]),  # 8 + 4; (12 + 8)/2 + 2; (12 + 12)/2 + 1
        ({"skip_link": False}, False, [9, 11, 15]),
        ({"context": False}, False, [9, 10, 12]),
    ],
)
def test_ccmnet_starts_from_the_query_and_carries_the_mean_of_two_states(switches, reverse, expected):
    memory = Memory(None, None, tensor([[0.4, 0.3, 0.3, 0]]))  # the last place is padding
    reader = make_ccmnet(CcmnetConfig(**switches), 1)
    states = reader.read(lambda k, carried: carried + 2**k, tensor([[[8.0]]]), memory, reverse=reverse)
    assert states.flatten()[:3].tolist() == expected


def test_the_gru_is_pytorchs():
    ours, theirs = Gru(3), torch.nn.GRUCell(3, 3)
    for layer, name in ((ours.from_input, "ih"), (ours.from_memory, "hh")):
        layer.load_state_dict({kind: getattr(theirs, f"{kind}_{name}") for kind in ("weight", "bias")})
    support, memory = torch.randn(2, 1, 3), torch.randn(2, 3)
    assert_close(ours.cell(support)(0, memory), theirs(support[:, 0], memory))


def test_the_papers_class_score_is_the_mean_pair_score():
    pairs = tensor([[[0.9, 0.3], [0.4, 0.99]]]).logit()
    memory = Memory(None, None, tensor([[0.5, 0.5], [1, 0]]))
    scores = DenseCcmnet(CcmnetConfig(variant="paper"), 2).class_logits(pairs, memory, None).exp()
    assert_close(scores, tensor([[0.6, 0.4]]))


def test_shared_gates_on_cosines_equal_the_recurrence_on_vectors():
    ccmnet = SharedGateCcmnet(CcmnetConfig())
    for gate in (ccmnet.forwards, ccmnet.backwards):
        gate.weight.zero_(), gate.bias.zero_()  # every gate is 1/2
    seen = []
    ccmnet.relate.register_forward_hook(lambda _, inputs, __: seen.append((inputs[0] + 2) / 4))
    query, support = unit(1, 2, 3), unit((3, 1, 0), (0, 1, 1))
    ccmnet(
        query[None], Memory(support[None], (support @ support.T)[None], torch.full((1, 2), 0.5)), tensor(1.0)
    )
    second = (((query + support[0]) / 2 + query) / 2 + support[1]) / 2
    assert_close(seen[0][0, 0, 1, 2:4], torch.stack([second @ query, second @ support[1]]))


def test_dn4_averages_each_patchs_three_best_matches():
    cosines = tensor([[[1, 0.6], [0.8, -1]], [[0, 0.8], [0.6, 0]]])
    assert_close(dn4(cosines, group=2), tensor((1 + 0.8 + 0.6 + 0.8 + 0.6 + 0) / 6))


def test_the_local_stage_does_not_favour_the_class_with_more_images():
    patches = torch.randn(60, 16, 8)
    odds = [
        LocalStage()(query, patches[40:50], patches[50:52], tensor(0.0), tensor(1.0))
        for query in patches[:40]
    ]
    assert abs(sum(odds) / 40) < 0.03


def test_patches_decide_alone_only_in_the_paper_variant():
    across, up = tensor([[[1.0, 0]]]), tensor([[[0, 1.0]]])
    arguments = (up[0], across, up, tensor(0.3), tensor(2.0))
    assert float(LocalStage()(*arguments)) == pytest.approx(-2)
    # Once centred, the query is opposite to the first class, so each measure is -1 against 1.
    assert float(AddedLocalStage()(*arguments)) == pytest.approx(0.3 - 2 * (2 + 3 - 7))
