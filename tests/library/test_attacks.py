"""The papers' attacks against cases worked by hand."""

import pytest
import torch

from fl_modules import View, make_attack

HONEST = torch.tensor([[1.0, 10], [3, 10], [5, 16], [7, 16]])  # means 4 and 13; deviations √5 and 3


def craft(spec, honest=HONEST, **view):
    return make_attack(spec).craft(View(honest, **{"attackers": 1, **view})).flatten().tolist()


def test_lie():
    assert craft("lie") == pytest.approx([4 + 1.5 * 5**0.5, 17.5])
    assert craft({"name": "lie", "epsilon": -1, "ddof": 1}) == pytest.approx([4 - (20 / 3) ** 0.5, 13 - 12**0.5])


@pytest.mark.parametrize("ddof", [0, 1])
def test_lie_copies_a_lone_honest_upload(ddof):
    assert craft({"name": "lie", "ddof": ddof}, HONEST[:1]) == [1, 10]


def test_fe():
    assert craft("fe") == [-4, -13]
    assert craft({"name": "fe", "epsilon": 2}) == [-8, -26]


def test_sign_flip_and_none_use_the_attackers_own_update():
    own = torch.tensor([[2.0, -3]])
    assert craft("sign_flip", own=own) == [-2, 3]
    assert craft({"name": "none", "epsilon": 5}, own=own) == [2, -3]
