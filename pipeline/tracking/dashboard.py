"""Finished searches as Optuna studies, in a database that optuna-dashboard opens."""

from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import TrialState

from fl_modules.metrics import METRICS

from ..project.folder import Project
from ..records.record import SearchOutcome, Trial
from ..records.store import digest


def write_searches(project: Project, study: str, outcomes: Sequence[SearchOutcome]) -> None:
    """An Optuna study for each cell, and one for the attacker's search within each trial. They replace older ones."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    project.optuna_database.parent.mkdir(exist_ok=True)
    storage = optuna.storages.RDBStorage(f"sqlite:///{project.optuna_database}")
    wanted = {name: own for outcome in outcomes for name, own in _searches(study, outcome)}
    present = set()
    for old in storage.get_all_studies():
        if old.user_attrs.get("study") == study:
            if old.user_attrs.get("digest") == digest(wanted.get(old.study_name)):
                present.add(old.study_name)
            else:
                optuna.delete_study(study_name=old.study_name, storage=storage)
    for name, (outcome, trials) in wanted.items():
        if name not in present:
            _write(storage, name, study, outcome, trials)
    storage.engine.dispose()


def _searches(study: str, outcome: SearchOutcome) -> Iterator[tuple[str, tuple[SearchOutcome, list[Trial]]]]:
    name = study if outcome["name"] == study else f"{study}: {outcome['name']}"
    yield name, (outcome, outcome["trials"])
    for number, trial in enumerate(outcome["trials"]):
        if trial["inner"]:
            yield f"{name}, against trial {number}", (outcome, trial["inner"])


def _write(
    storage: optuna.storages.BaseStorage, name: str, study: str, outcome: SearchOutcome, trials: list[Trial]
) -> None:
    ranges = outcome.get("ranges", {})
    # An outer trial's values include the attacker's answer, which its own search did not choose.
    settings = [
        own for own in trials[0]["values"] if not (trials[0]["inner"] and own in trials[0]["inner"][0]["values"])
    ]
    for_attacker = ranges.get(settings[0], {}).get("for_attacker", _chose_the_worst(outcome, trials))
    maximizes = METRICS[outcome["metric"]].higher_is_better != for_attacker
    search = optuna.create_study(storage=storage, study_name=name, direction="maximize" if maximizes else "minimize")
    search.set_user_attr("study", study)
    space = {setting: _distribution(ranges.get(setting, {}), trials, setting) for setting in settings}
    for trial in trials:
        search.add_trial(
            optuna.create_trial(
                state=TrialState.FAIL if trial["score"] is None else TrialState.COMPLETE,
                value=trial["score"],
                params={setting: trial["values"][setting] for setting in settings},
                distributions=space,
                user_attrs={"runs": trial["runs"], "diverged": trial["diverged"]},
            )
        )
    search.set_user_attr("digest", digest((outcome, trials)))  # last, so that a part is never taken for the whole


def _chose_the_worst(outcome: SearchOutcome, trials: list[Trial]) -> bool:
    """For outcomes that were published without their ranges."""
    merits = [METRICS[outcome["metric"]].merit(trial["score"]) for trial in trials if trial["score"] is not None]
    chosen = outcome["score"]
    return trials is not outcome["trials"] or chosen is None or METRICS[outcome["metric"]].merit(chosen) == min(merits)


def _distribution(span: dict[str, float], trials: list[Trial], setting: str) -> BaseDistribution:
    """The usual value is always tried, also if it lies outside the range."""
    values = [trial["values"][setting] for trial in trials]
    low, high = min([*values, span.get("low", values[0])]), max([*values, span.get("high", values[0])])
    return FloatDistribution(low, high, log=bool(span.get("log")) and low > 0)
