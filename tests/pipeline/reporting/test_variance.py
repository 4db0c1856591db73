"""The variance of eq. 17 can be left out, and nothing else changes with it."""

from pathlib import Path

import pytest

from byzlab import stages
from byzlab.project.folder import Project
from fl_modules.algorithms import honest_means, parse_settings
from fl_modules.errors import InputError
from fl_modules.models import make_model
from support import TINY, play, report, simulation, train

SERIES = {"variance_one_round", "variance_multi_round", "rounds_attended"}


@pytest.mark.parametrize(("written", "meant"), [(True, "on"), (False, "off"), ("Off", "off"), ("auto", "auto")])
def test_the_setting_takes_yamls_truth_values(written, meant):
    assert parse_settings({"variance": written}).variance == meant


def test_other_choices_take_no_truth_values():
    with pytest.raises(InputError, match="sampling: true is not a value"):
        parse_settings({"sampling": True})


@pytest.mark.parametrize(("lr", "status"), [(0.1, "ok"), (1e38, "diverged")])
def test_turning_it_off_changes_nothing_else(lr, status):
    on, off = play(*({**TINY, "lr": lr, "variance": value} for value in ("on", "off")))
    assert on["series"].keys() - off["series"].keys() == SERIES
    assert off["series"].items() <= on["series"].items()
    assert off["summary"] == on["summary"] | {"variance_one_round": None, "variance_multi_round": None}
    assert off["summary"]["status"] == status


@pytest.mark.parametrize(
    ("model", "shape", "kept"),
    [("cnn", (1, 28, 28), True), ("cnn", (3, 32, 32), True), ("resnet18", (1, 28, 28), False)],
)
def test_auto_keeps_it_for_the_papers_nets_only(model, shape, kept):
    settings = parse_settings({"model": model, "clients": 100})
    parameters = sum(values.numel() for values in make_model(settings.model, shape, 10).parameters())
    assert honest_means.records_variance(settings, parameters) == kept


def test_a_large_run_has_a_table_only_if_it_asks(monkeypatch):
    monkeypatch.setattr(honest_means, "_MOST_AUTO_VALUES", 1000)
    auto, on = simulation(TINY, {**TINY, "variance": "on"}).runs
    assert auto.honest_means is None
    assert on.honest_means in on.parts()


@pytest.mark.parametrize(("values", "counts"), [(False, "1 of 1"), ([True, False], "1 of 2")])
def test_reports_say_that_it_was_not_recorded(values, counts, folder, trained):
    train(mine={**TINY, "variance": values})
    for stage in (stages.tables, stages.variance):
        stage(Project.open(), "mine")
    assert f"not recorded in {counts} runs" in Path("reports/mine/variance/table3_variance.md").read_text("utf-8")
    assert report("mine")["variance_one_round"].isna().sum() == 1
