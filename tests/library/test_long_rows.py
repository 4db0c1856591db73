"""The shortcuts for a few long rows, against the plain computations in float64."""

import pytest
import torch

from fl_modules import make_defense
from fl_modules.defenses import Defense
from fl_modules.defenses.coordinatewise import Median
from fl_modules.defenses.neighbours import Bucketing
from fl_modules.geometry import sort_columns, squared_distances

LONG = (1 << 17) + 77


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_columns_are_sorted_for_any_number_of_rows():
    for n in [*range(1, 35), 100, 128]:
        rows = normal(n, 2100).round(decimals=1)[:, 1:]
        assert torch.equal(sort_columns(rows), rows.sort(0).values), n


@pytest.mark.parametrize("n", [1, 4, 7])
def test_distances_hold_for_near_and_for_huge_rows(n):
    rows = normal(7, LONG) + 3
    rows[1], rows[2], rows[6] = rows[0], rows[0] + 1e-4 * rows[3], 1e18 * rows[6]
    wanted = (rows[:n, None].double() - rows[:n].double()).square().sum(-1)
    torch.testing.assert_close(squared_distances(rows[:n]), wanted, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("f", [0, 2])
def test_mixing_and_trimming_by_blocks_of_columns(f):
    rows = normal(7, LONG) * torch.arange(1, 8)[:, None]
    nearest = torch.cdist(rows.double(), rows.double()).argsort(1)[:, : 7 - f]
    wanted = rows[nearest].mean(1).sort(0).values[f : 7 - f].mean(0)
    torch.testing.assert_close(make_defense({"chain": ["nnm", "trimmed_mean"]}).aggregate(rows, f), wanted)


def test_a_subclass_of_a_coordinatewise_rule_gets_whole_rows():
    class UnitMedian(Median):
        def reduce(self, rows, context):
            median = super().reduce(rows, context)
            return median / median.norm()

    assert Defense([Bucketing(), UnitMedian()]).aggregate(normal(7, LONG)).norm() == pytest.approx(1, rel=1e-3)
