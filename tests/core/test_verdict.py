"""How an inspection weighs its signs, on made-up ones."""

import pytest
import torch

from fewsight.heads.verdict import Signs, Verdict


def signs(regions, whole=None):
    """Of one kind of defect. Each is how far that view speaks for it."""
    regions = torch.tensor(regions).float()
    whole = torch.zeros_like(regions) if whole is None else torch.tensor(whole).float()
    return Signs(
        regions, regions, regions, torch.ones_like(regions)[:, None], torch.stack([-whole, whole], 1)
    )


def fit(shown, truth):
    return Verdict.fit(shown, torch.tensor(truth).long(), torch.ones(len(truth)) / len(truth))


def defective(verdict, asked):
    return verdict(asked).exp()[:, 1].tolist()


def test_the_view_that_the_support_bears_out_decides():
    telling, idle, truth = [-1, 4] * 10, [0, 0, 3, 3] * 5, [0, 1] * 10
    regions_say_so = signs([4], [-6])
    by_regions, _ = fit(signs(telling, [4 * each - 6 for each in idle]), truth)
    by_the_whole, _ = fit(signs(idle, [-6, 6] * 10), truth)
    assert defective(by_regions, regions_say_so)[0] > 0.9
    assert defective(by_the_whole, regions_say_so)[0] < 0.1


def test_a_query_in_the_gap_that_the_support_leaves_is_unsure():
    verdict, _ = fit(signs([-1, 8] * 10), [0, 1] * 10)
    sound, between, broken = defective(verdict, signs([-1, 1.5, 8]))
    assert sound < 0.05 < 0.25 < between < 0.75 < 0.95 < broken


def test_an_images_own_label_does_not_vouch_for_it():
    shown, truth = signs([-1, 4] * 4 + [2]), [0, 1] * 4
    as_normal, as_a_defect = (fit(shown, [*truth, label])[1][-1] for label in (0, 1))
    assert as_normal.tolist() == pytest.approx(as_a_defect.tolist(), abs=1e-5)


def test_with_nothing_left_out_the_prior_answers_and_a_batch_changes_nothing():
    verdict, left_out = fit(signs([]), [])
    together = defective(verdict, signs(range(-5, 15)))
    assert (len(left_out), together) == (0, sorted(together))
    assert together == pytest.approx([defective(verdict, signs([n]))[0] for n in range(-5, 15)], abs=1e-5)
