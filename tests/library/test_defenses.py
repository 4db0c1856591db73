"""The papers' rules against cases worked by hand."""

from itertools import product

import numpy as np
import pytest
import torch

from fl_modules import Context, make_defense
from fl_modules.errors import InputError, NotApplicableError
from fl_modules.geometry import krum_scores, squared_distances


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def kept(spec, rows, f=0):
    return make_defense(spec).decide(rows, Context(f, tuple(range(len(rows))))).kept.nonzero()[:, 0].tolist()


def test_krum_scores_sum_the_n_minus_f_minus_2_nearest():
    distances = squared_distances(column(0, 1, 3, 7, 20)).sqrt()
    assert krum_scores(distances, f=1).tolist() == [1 + 3, 1 + 2, 2 + 3, 4 + 6, 13 + 17]
    assert krum_scores(distances, f=4).tolist() == [1, 1, 2, 4, 13]  # at least one


def test_krum_keeps_one_and_multikrum_n_minus_f():
    rows = column(0, 1, 3, 7, 20)
    assert make_defense("krum").aggregate(rows, f=1).item() == 1
    assert make_defense("multikrum").aggregate(rows, f=1).item() == 11 / 4


def test_squaring_changes_krums_choice():
    rows = column(0, 0.5, 5, 8, 11, 100)  # two neighbours: 0.5 scores 5 or 20.5, and 8 scores 6 or 18
    assert kept("krum", rows, f=2) == [1]
    assert kept({"name": "krum", "squared": True}, rows, f=2) == [3]


def test_ties_go_to_the_earlier_row():
    assert kept("multikrum", column(-1, 0, 1), f=1) == [0, 1]
    assert kept("auror", column(10, 0, 11, 1)) == [0, 2]


def test_auror_keeps_the_larger_cluster():
    rows = torch.tensor([[9.0, 9], [0, 0], [1, 0], [9, 10], [0, 2]])
    assert kept("auror", rows) == [1, 2, 4]
    assert make_defense("auror").aggregate(rows).tolist() == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("n", [1, 2, 10, 30])
def test_auror_keeps_identical_rows(n):
    assert len(kept("auror", torch.ones(n, 3))) == n


@pytest.mark.parametrize("seed", range(5))
def test_auror_finds_the_best_split(seed):
    rows = np.random.default_rng(seed).normal(size=(7, 20))
    splits = [np.array(bits) for bits in product([True, False], repeat=7) if 3 < sum(bits) < 7]
    best = min(splits, key=lambda s: sum(((rows[part] - rows[part].mean(0)) ** 2).sum() for part in (s, ~s)))
    assert kept("auror", torch.tensor(rows)) == np.flatnonzero(best).tolist()


def test_auror_separates_many_rows():
    rows = torch.randn(50, 30, generator=torch.Generator().manual_seed(0))
    rows[:15] += 3
    assert kept("auror", rows) == list(range(15, 50))


def test_ag_filters_on_means_and_averages_this_rounds_uploads():
    defense = make_defense("ag_multikrum")
    defense.aggregate(column(0, 1, 2, 100), f=1, clients=[0, 1, 2, 3])
    # Client 3 was rejected and is remembered all the same. MultiKrum alone would now drop client 0.
    assert defense.aggregate(column(8, 2, 2, 2), f=1, clients=torch.arange(4)).item() == 4


def test_ag_refuses_missing_or_repeated_ids():
    with pytest.raises(InputError, match="client id"):
        make_defense("ag_krum").aggregate(column(1, 2, 3))
    with pytest.raises(InputError, match="different ids"):
        make_defense("ag_krum").aggregate(column(1, 2, 3), clients=[1, 1, 2])


def test_coordinatewise_rules():
    rows = torch.tensor([[1.0, 40], [2, 30], [4, 10], [90, -70]])
    assert make_defense("median").aggregate(rows).tolist() == [3, 20]
    assert make_defense("trimmed_mean").aggregate(column(1, 2, 6, 90, -5), f=1).item() == pytest.approx(3)
    with pytest.raises(NotApplicableError, match="trimmed_mean needs f < n/2"):
        make_defense("trimmed_mean").aggregate(rows, f=2)


def test_nnm_then_trimmed_mean():
    # Mixed rows: 1, 1, 1 and (1 + 2 + 30) / 3.
    assert make_defense("nnm").aggregate(column(0, 1, 2, 30), f=1).item() == pytest.approx(14 / 4)
    assert make_defense({"chain": ["nnm", "trimmed_mean"]}).aggregate(column(0, 1, 2, 30), f=1).item() == 1


def test_only_filters_report_who_was_kept():
    assert make_defense("median").decide(column(1, 2, torch.nan), Context()).kept is None
    assert kept("none", column(1, torch.inf, 2)) == [0, 2]


def test_a_screened_row_uses_up_one_of_f():
    assert kept("multikrum", column(0, torch.nan, 1, 2, 50), f=2) == [0, 2, 3]


def test_nothing_left_gives_a_zero_step():
    assert make_defense("krum").aggregate(column(torch.nan, torch.inf)).tolist() == [0]


def test_only_ideal_learns_who_is_honest():
    honest = torch.tensor([True, False, True])
    assert make_defense("ideal").aggregate(column(1, 2, 5), honest=honest).item() == 3
    spy, seen = make_defense("krum"), []
    spy.rules[0].select = lambda rows, context: seen.append(context.honest) or torch.tensor([0])
    spy.aggregate(column(1, 2, 5), honest=honest)
    assert seen == [None]


def test_distances_between_nearly_equal_rows_are_right():
    rows = 1000 + 1e-3 * torch.randn(8, 5000, generator=torch.Generator().manual_seed(0))
    rows[0] = 3e38
    exact = (rows.double()[:, None] - rows.double()).square().sum(-1)
    torch.testing.assert_close(squared_distances(rows), exact, rtol=1e-9, atol=0)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("multikrun", "did you mean 'multikrum'"),
        ({"name": "krum", "sqared": True}, "did you mean 'squared'"),
        ({"chain": ["median", "nnm"]}, "only the last rule"),
        ({"name": "ag", "defense": "median"}, "median is neither"),
    ],
)
def test_bad_specs_are_refused(spec, message):
    with pytest.raises(InputError, match=message):
        make_defense(spec)
