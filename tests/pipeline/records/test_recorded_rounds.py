"""Large grids keep their series at a few rounds only."""

import pytest

from support import PERSONAL, TINY, play

FILTERED = {**TINY, "defense": "multikrum", "attack": "lie", "byzantine": 6}


@pytest.mark.parametrize(
    ("run", "kept"),
    [
        (FILTERED, [1, 6, 12]),
        ({**FILTERED, "evaluations": 3}, [1, 4, 6, 8, 12]),
        ({**PERSONAL, "weight_decay": 0.1, "evaluations": 1}, [1, 6, 12]),
    ],
)
def test_only_the_series_are_thinned(run, kept):
    whole, thinned = play({**run, "rounds": 12}, {**run, "rounds": 12, "recorded_rounds": 2})
    assert thinned["summary"] == whole["summary"]
    for name, values in whole["series"].items():
        assert thinned["series"][name] == [value if step in kept else None for step, value in enumerate(values, 1)]


def test_a_diverged_run_keeps_its_last_round():
    attack = {"name": "scheduled", "start": 2, "attack": {"name": "fe", "epsilon": 1e30}}
    (run,) = play({**TINY, "rounds": 12, "recorded_rounds": 1, "byzantine": 6, "attack": attack})
    assert run["summary"]["status"] == "diverged"
    assert 1 < len(run["series"]["accuracy"]) < 12
    assert run["series"]["accuracy"][-1] == run["summary"]["accuracy"] is not None
