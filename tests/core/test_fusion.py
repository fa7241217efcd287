"""How an inspection weighs its z_scores, on made-up ones."""

import pytest
import torch

from fewsight.tasks.inspect.fusion import ScoreFusion, ZScores


def z_scores(regions, whole=None):
    """Of one kind of defect. Each is how far that view speaks for it."""
    regions = torch.tensor(regions).float()
    whole = torch.zeros_like(regions) if whole is None else torch.tensor(whole).float()
    return ZScores(
        regions, regions, regions, torch.ones_like(regions)[:, None], torch.stack([-whole, whole], 1)
    )


def fit(shown, truth):
    return ScoreFusion.fit(shown, torch.tensor(truth).long(), torch.ones(len(truth)) / len(truth))


def defective(fusion, asked):
    return fusion(asked).exp()[:, 1].tolist()


def test_the_view_that_the_support_bears_out_decides():
    telling, idle, truth = [-1, 4] * 10, [0, 0, 3, 3] * 5, [0, 1] * 10
    regions_say_so = z_scores([4], [-6])
    by_regions, _ = fit(z_scores(telling, [4 * each - 6 for each in idle]), truth)
    by_the_whole, _ = fit(z_scores(idle, [-6, 6] * 10), truth)
    assert defective(by_regions, regions_say_so)[0] > 0.9
    assert defective(by_the_whole, regions_say_so)[0] < 0.1


def test_a_query_in_the_gap_that_the_support_leaves_is_unsure():
    fusion, _ = fit(z_scores([-1, 8] * 10), [0, 1] * 10)
    sound, between, broken = defective(fusion, z_scores([-1, 1.5, 8]))
    assert sound < 0.05 < 0.25 < between < 0.75 < 0.95 < broken


def test_an_images_own_label_does_not_vouch_for_it():
    shown, truth = z_scores([-1, 4] * 4 + [2]), [0, 1] * 4
    as_normal, as_a_defect = (fit(shown, [*truth, label])[1][-1] for label in (0, 1))
    assert as_normal.tolist() == pytest.approx(as_a_defect.tolist(), abs=1e-5)


def test_with_nothing_left_out_the_prior_answers_and_a_batch_changes_nothing():
    fusion, left_out = fit(z_scores([]), [])
    together = defective(fusion, z_scores(range(-5, 15)))
    assert (len(left_out), together) == (0, sorted(together))
    assert together == pytest.approx([defective(fusion, z_scores([n]))[0] for n in range(-5, 15)], abs=1e-5)
