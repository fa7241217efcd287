"""Properties of fit and predict, with the shipped heads on real features and the paper's on Conv-4."""

import random
from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fewsight.config import AirnConfig, BackboneConfig, CcmnetConfig, ExtractorConfig, ModelConfig
from fewsight.encoder import Encoder
from fewsight.encoder.features import Features
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError
from fewsight.images import square
from fewsight.measure.report import report as leave_one_out
from fewsight.model import Model
from fewsight.model.network import Network
from fewsight.results import ClassReport, Confusion, Options
from tests.drawing import SHAPES, draw
from tests.rounding import same

EACH = 8
PAPER = ModelConfig(
    backbone=BackboneConfig(name="conv4", image_size=32),
    extractor=ExtractorConfig(variant="paper"),
    airn=AirnConfig(variant="paper", shots=3),
    cosine="paper",
    local="paper",
    ccmnet=CcmnetConfig(variant="paper"),
)
sizes = st.lists(st.integers(1, 6), min_size=1, max_size=6)
options = st.builds(
    Options, method=st.sampled_from(["icrl", "ipn"]), tau0=st.sampled_from([1, 1.5, 1e9]), top_k=st.just(9)
)


@dataclass(repr=False)
class Bench:
    """EACH images of every shape. A support set is a list of (row, label)."""

    model: Model
    features: Features

    @classmethod
    def of(cls, model):
        pixels = (square(draw(shape, seed), model.encoder.size) for shape in SHAPES for seed in range(EACH))
        return cls(model, Features.join(list(model.embed(pixels))))

    def fit(self, support):
        rows, labels = zip(*support, strict=True)
        return self.model.fit(self.features.embeddings[list(rows)], labels)

    def predict(self, support, queries, options, state=None):
        def patches(place):
            return self.features.patches[support[place][0]]

        return self.model.predict(state or self.fit(support), self.features[queries], patches, options)


def support_of(counts):
    return [
        (EACH * number + seed, SHAPES[number]) for number, count in enumerate(counts) for seed in range(count)
    ]


def probabilities(predictions):
    return [{score.label: score.probability for score in prediction.scores} for prediction in predictions]


def alike(predictions):
    return [pytest.approx(scores, abs=2e-3) for scores in probabilities(predictions)]


QUERIES = [EACH * number + EACH - 1 for number in range(len(SHAPES))]


@pytest.fixture(scope="module")
def shipped(model):
    return Bench.of(model)


@pytest.fixture(scope="module")
def paper():
    torch.manual_seed(0)
    network = Network(PAPER).eval()
    return Bench.of(Model(network, Encoder(network, torch.device("cpu"))))


@pytest.fixture(scope="module", params=["shipped", "paper"])
def bench(request):
    return request.getfixturevalue(request.param)


@given(sizes, options, st.integers())
def test_the_order_of_images_and_of_classes_does_not_matter(bench, counts, options, seed):
    support = support_of(counts)
    shuffled = random.Random(seed).sample(support, len(support))
    assert probabilities(bench.predict(shuffled, QUERIES, options)) == probabilities(
        bench.predict(support, QUERIES, options)
    )
    weights = dict(zip(support, bench.fit(support).weight.tolist(), strict=True))
    assert bench.fit(shuffled).weight.tolist() == [weights[image] for image in shuffled]


@given(sizes, options)
def test_the_names_of_the_classes_do_not_matter(shipped, counts, options):
    support = support_of(counts)
    renamed = probabilities(shipped.predict([(row, label[::-1]) for row, label in support], QUERIES, options))
    restored = [{label[::-1]: p for label, p in scores.items()} for scores in renamed]
    assert restored == alike(shipped.predict(support, QUERIES, options))


def test_nor_do_they_among_more_classes_and_images_than_a_fit_samples(shipped):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(len(shipped.features), (110,), generator=generator).repeat_interleave(5)
    embeddings = shipped.features.embeddings[rows]
    embeddings = embeddings + 0.02 * torch.randn(embeddings.shape, generator=generator)

    def answers(name):
        state = shipped.model.fit(embeddings.half(), [name(row // 5) for row in range(550)])
        predictions = shipped.model.predict(state, shipped.features[QUERIES], None, Options(tau0=1))
        return state.significance.tolist(), [(each.confidence, each.familiarity) for each in predictions]

    assert answers(lambda number: f"{number:03}") == same(answers(lambda number: f"{number:03}"[::-1]))


@given(sizes)
def test_each_classs_weights_sum_to_one(bench, counts):
    state = bench.fit(support_of(counts))
    assert [float(weights.sum()) for weights in state.weight.split(counts)] == pytest.approx(
        [1] * len(counts)
    )
    assert ((state.significance > 0) & (state.significance <= 1)).all()


@given(sizes, options)
def test_an_answer_is_the_same_alone_and_in_a_batch(bench, counts, options):
    support = support_of(counts)
    state = bench.fit(support)
    alone = [bench.predict(support, [query], options, state)[0] for query in QUERIES]
    assert probabilities(alone) == alike(bench.predict(support, QUERIES, options, state))


@given(sizes, options)
def test_every_prediction_keeps_its_promises(bench, counts, options):
    support = support_of(counts)
    for prediction in bench.predict(support, QUERIES, options):
        scores = [score.probability for score in prediction.scores]
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) <= 0.5 + 1e-5 if prediction.unknown else 0.5 - 1e-5 <= sum(scores) <= 1 + 1e-5
        assert prediction.decision == (None if prediction.unknown else prediction.label)
        assert (prediction.label, prediction.confidence) == (prediction.scores[0].label, scores[0])
        assert (prediction.reliability is None) == (len(counts) == 1)
        assert (prediction.stage == "local") == (len(counts) > 1 and prediction.reliability < options.tau0)
        assert 0 <= prediction.familiarity <= 1
        assert prediction.unknown == (prediction.familiarity < options.unknown_below)
        evidence = [support[item.index][1] for item in prediction.evidence]
        assert evidence == [prediction.label] * min(3, counts[SHAPES.index(prediction.label)])


@given(sizes, options)
def test_a_stored_state_gives_the_same_answers(bench, counts, options):
    support = support_of(counts)
    state = bench.fit(support)
    stored = FittedState.from_bytes(state.to_bytes())
    assert probabilities(bench.predict(support, QUERIES, options, stored)) == alike(
        bench.predict(support, QUERIES, options)
    )
    assert (leave_one_out(stored), stored.warnings, stored.nbytes) == (
        leave_one_out(state),
        state.warnings,
        state.nbytes,
    )


@pytest.mark.parametrize("method", ["icrl", "ipn"])
def test_tau_is_the_global_ratio_and_the_local_stage_shares_out_only_two_classes(bench, method):
    support = support_of([3, 3, 3, 3])
    before, after = (
        bench.predict(support, QUERIES[-1:], Options(method=method, tau0=t))[0] for t in (1, 1e9)
    )
    first, second, *rest = before.scores
    assert after.reliability == pytest.approx(first.probability / second.probability, rel=1e-4)
    (shared,) = probabilities([after])
    assert shared[first.label] != first.probability
    assert [shared[score.label] for score in rest] == [score.probability for score in rest]


@pytest.mark.parametrize("method", ["icrl", "ipn"])
@pytest.mark.parametrize("counts", [[1] * 8, [5] * 8, [1, 7, 2, 6, 1, 7, 3, 1]])
def test_drawn_shapes_are_told_apart(shipped, counts, method):
    predictions = shipped.predict(support_of(counts), QUERIES, Options(method=method))
    assert tuple(prediction.label for prediction in predictions) == SHAPES


def test_more_classes_than_ccmnet_reads_all_get_a_probability(bench):
    support = [(row, str(row)) for row in range(0, 64, 2)]
    together = bench.predict(support, QUERIES, Options(method="ipn", top_k=32, tau0=1))
    alone = bench.predict(support, QUERIES[:1], Options(method="ipn", top_k=32, tau0=1))
    assert probabilities(together[:1]) == alike(alone)
    assert all(min(scores.values()) > 0 and len(scores) == 32 for scores in probabilities(together))


def test_a_misfiled_image_is_suspect_and_is_the_reports_one_confusion(shipped):
    state = shipped.fit([*support_of([4, 4, 4, 1]), (EACH + 6, "circle")])
    assert state.suspect.tolist() == [False] * 13 + [True]
    assert state.weight.argmin() == 13
    report = leave_one_out(state)
    assert report.accuracy == pytest.approx(12 / 13)
    assert report.confusions == [Confusion("circle", "triangle", 1)]
    assert [report.classes[0], report.classes[3]] == [
        ClassReport("circle", 5, 0.8),
        ClassReport("stripes", 1, None),
    ]


@pytest.mark.parametrize("counts", [[3, 3, 3, 3, 6, 6], [5, 2, 2, 5, 5, 5]])
def test_a_class_with_two_looks_keeps_both(shipped, counts):
    merged = {"triangle": "circle", "stripes": "cross"}
    support = [(row, merged.get(label, label)) for row, label in support_of(counts)]
    assert not shipped.fit(support).suspect.any()
    labels = [prediction.label for prediction in shipped.predict(support, QUERIES[:4], Options())]
    assert labels == ["circle", "circle", "cross", "cross"]


@pytest.mark.parametrize("counts", [[6], [6, 6, 6]])
def test_a_stranger_is_unknown(shipped, counts):
    member, stranger = shipped.predict(support_of(counts), [QUERIES[0], QUERIES[5]], Options())
    assert (member.unknown, stranger.unknown) == (False, True)


@pytest.mark.parametrize("labels", ["a", "aaa", "ab", "aabb"])
def test_copies_of_one_image_give_finite_answers(bench, labels):
    support = [(0, label) for label in labels]
    for chosen in (Options(transductive=True), Options(method="ipn")):
        for prediction in bench.predict(support, [0, 20], chosen):
            assert 0 < prediction.confidence <= 1
            assert 0 <= prediction.familiarity <= 1


def test_a_large_episode_is_fitted_in_chunks_to_the_same_result(shipped, monkeypatch):
    support = support_of([7, 1, 8, 5])
    whole = shipped.fit(support)
    monkeypatch.setattr("fewsight.nn.grouping._CHUNK", 3)
    assert_close(shipped.fit(support).significance, whole.significance, atol=1e-4, rtol=0)


def test_paper_airn_warns_of_a_class_size_that_it_cannot_weigh(paper):
    assert "equal_weights" not in dict(paper.fit(support_of([3, 3])).warnings)
    state = paper.fit(support_of([3, 4]))
    assert [code for code, _ in state.warnings] == ["equal_weights"]
    assert state.weight[3:].tolist() == [0.25] * 4


def test_options_that_make_no_sense_are_refused():
    for changes in (
        {"method": "ipn", "transductive": True},
        {"top_k": 0},
        {"tau0": float("nan")},
        {"method": "x"},
    ):
        with pytest.raises(FewsightError):
            replace(Options(), **changes)
