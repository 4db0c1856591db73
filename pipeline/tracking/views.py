"""What MLflow shows of a run, a search and a study."""

import csv
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..records.record import Labelled, Labels, SearchOutcome, Series, Trial
from ..records.rows import ROUND_SHARES, describe, show
from ..records.store import folder_digest

IDENTITY, CURRENT, KIND = "byzlab.key", "byzlab.current", "byzlab.kind"
# Shares and means over the whole run, whose series of the same name hold each round's count or value.
_OVER_THE_RUN = ("attackers_admitted", "honest_kept", "variance_one_round", "variance_multi_round")
_LEFT_OUT = ("attackers_left_out", "honest_left_out")


@dataclass(frozen=True)
class Entry:
    identity: str
    name: str
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    metrics: list[tuple[str, int, float]] = field(default_factory=list)
    """Name, step and value."""
    texts: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None
    parent: str | None = None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _allowed(name: str) -> str:
    """MLflow refuses most punctuation in the names of metrics and params."""
    return re.sub(r"[^\w\-. ]+", "_", name.replace(",", "")).strip(". ")[:220]


def points(series: Series) -> list[tuple[str, int, float]]:
    """The name, round and value of each number."""
    return [(name, step, v) for name, values in series.items() for step, v in enumerate(values, 1) if _is_number(v)]


def _curves(series: Series) -> list[tuple[str, int, float]]:
    return [(_allowed(name), step, value) for name, step, value in points(series)]


def _params(labels: Labels) -> dict[str, str]:
    return {_allowed(name): show(value)[:6000] for name, value in labels["row"].items()}


def unfinished_entry(planned: str, labels: Labels, curves: Series) -> Entry:
    return Entry(planned, labels["name"], {KIND: "run"}, _params(labels), _curves(curves))


def run_entry(record: Labelled) -> Entry:
    summary, series, provenance = record["summary"], record["series"], dict(record["provenance"])
    commit = provenance.pop("commit")
    tags = {KIND: "run", "status": summary["status"], "guaranteed": str(record["guaranteed"]).lower()}
    tags |= {f"{name}_digest" if name != "numerics" else name: value for name, value in record["basis"].items()}
    tags |= {name: str(value) for name, value in provenance.items()}
    tags |= {"mlflow.source.git.commit": commit} if commit else {}
    metrics = _curves(series)
    shares: dict[str, Any] = {name: value for name, value in record.items() if name in ROUND_SHARES}
    for name, value in (summary | shares).items():
        if _is_number(value) and (name not in series or name in _OVER_THE_RUN):
            metrics.append((f"{name}_overall" if name in series else name, record["row"].get("rounds", 0), value))
    return Entry(record["key"], record["name"], tags, _params(record), metrics, _left_out(series))


def _left_out(series: Series) -> dict[str, str]:
    """For the recorded rounds in which the rule chose among the clients."""
    lines = []
    for step, groups in enumerate(zip(*(series.get(name, ()) for name in _LEFT_OUT), strict=True), 1):
        if None not in groups:
            lines.append(",".join([str(step), *(" ".join(map(str, ids)) for ids in groups)]))
    return {"left_out.csv": "\n".join([f"round,{','.join(_LEFT_OUT)}", *lines]) + "\n"} if lines else {}


def search_entries(outcome: SearchOutcome) -> Iterator[Entry]:
    """A parent run for the search, and a child for each trial."""

    def entries(
        trial: Mapping[str, Any], identity: str, name: str, parent: str | None, children: list[Trial]
    ) -> Iterator[Entry]:
        tags = {KIND: "trial" if parent else "search", "runs": " ".join(trial.get("runs", []))[:4000]}
        params = {setting: show(value) for setting, value in trial["values"].items()}
        metrics = [(f"validation_{n}", 0, trial[n]) for n in ("score", "diverged") if trial.get(n) is not None]
        yield Entry(identity, name, tags, params, metrics, parent=parent)
        for number, child in enumerate(children):
            title = f"trial {number}: {describe(child['values'], list(child['values']))}"
            yield from entries(child, f"{identity}/{number}", title, identity, child["inner"])

    identity = hashlib.sha256(json.dumps(outcome).encode()).hexdigest()[:24]
    best = {"values": outcome["chosen"], "score": outcome["score"]}
    return entries(best, f"search {identity}", f"search: {outcome['name']}", None, outcome["trials"])


def summary_entry(reports: Path) -> Entry:
    """All of the study's reports as artifacts, and its variance fits as metrics too."""
    metrics = []
    if (fits := reports / "variance" / "fit.csv").exists():
        for row in csv.DictReader(fits.read_text("utf-8").splitlines()):
            numbers = {name: float(row[name]) for name in ("a", "b", "r_squared") if row[name]}
            metrics += [(f"fit/{_allowed(row['cell'])}/{name}", 0, value) for name, value in numbers.items()]
    return Entry(f"summary {folder_digest(reports)}", "summary", {KIND: "summary"}, metrics=metrics, folder=reports)
