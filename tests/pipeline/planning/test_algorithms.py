"""A user's own algorithm, and a study's own Lightning callbacks."""

import shutil
from pathlib import Path

import pytest

from byzlab.cli import main
from support import ROOT, TINY, report, train, write_params

pytestmark = pytest.mark.usefixtures("folder", "trained")
GOSSIP = {"algorithm": "gossip.py:Gossip", "dataset": "digits", "clients": 10, "rounds": 6, "f": "actual"}
CALLBACKS = """
import os
from lightning import Callback

class Best(Callback):
    def __init__(self, factor: float = 1.0):
        self.factor, self.best, self.rounds = factor, 0, 0

    def on_train_batch_end(self, trainer, module, *_):
        self.rounds += 1
        self.best = max(self.best, trainer.callback_metrics["accuracy"].item())
        self.log_dict({"best": self.factor * self.best, "rounds": float(self.rounds)})

class Dying(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        with open("rounds.txt", "a") as log:
            is_third = log.tell() == 2
            log.write(str(module.runs[0].round))
        if is_third:
            os._exit(1)
"""


def test_gossip_on_a_ring_learns_and_its_defense_counts(quick):
    source = Path(shutil.copy(ROOT / "examples/gossip.py", "."))
    assert len(source.read_text().splitlines()) < 80
    attacked = {"byzantine": 2, "attack": {"name": "fe", "epsilon": 20}, "defense": ["none", "median"]}
    write_params(mine={**GOSSIP, **attacked})
    assert main(["run"]) == 0
    plain, robust = report("mine")["accuracy"]
    assert plain < 30 and robust > 70
    assert "median" in Path("reports/mine/tables/accuracy.md").read_text()


def test_hearing_everyone_ends_disagreement():
    shutil.copy(ROOT / "examples/gossip.py", ".")
    near, everyone = train(mine={**GOSSIP, "rounds": 1, "defense": "none", "reach": [1, 5]})
    assert everyone["summary"]["disagreement"] < 1e-10 < 1e-3 < near["summary"]["disagreement"]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({**GOSSIP, "reech": 1}, "did you mean 'reach'"),
        ({**GOSSIP, "algorithm": "gossip.py:GossipRun"}, "is not a subclass of fl_modules.Simulation"),
        ({**TINY, "callbacks": ["gossip.py:Gossip"]}, "callbacks: Gossip is not a subclass of lightning.Callback"),
    ],
)
def test_what_is_neither_is_refused(capsys, study, message):
    shutil.copy(ROOT / "examples/gossip.py", ".")
    write_params(mine=study)
    assert main(["run"]) == 2
    assert message in capsys.readouterr().err


def test_what_callbacks_log_is_in_the_series_also_across_a_resume():
    Path("own.py").write_text(CALLBACKS)
    callbacks = [{"name": "own.py:Best", "factor": 2}, "own.py:Dying"]
    (record,) = train({"checkpoint_seconds": 0}, mine={**TINY, "rounds": 4, "callbacks": callbacks})
    (plain,) = train(mine={**TINY, "rounds": 4})
    series = record["series"]
    assert Path("rounds.txt").read_text() == "12334"
    assert series.pop("rounds") == [1, 2, 3, 4]
    assert series.pop("best") == pytest.approx([2 * max(series["accuracy"][: n + 1]) for n in range(4)])
    assert series == plain["series"]
