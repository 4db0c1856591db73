"""`byzlab audit`: which settings changed between two revisions, by whom, and what that did."""

import json
from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from statistics import fmean, stdev

from fl_modules.errors import InputError
from fl_modules.metrics import metric_among

from ..planning.grid import is_adaptive
from ..planning.planner import Planner
from ..project.folder import Project
from ..project.params import Document
from ..project.reported import BASIS, Reported, Snapshot, Text, as_text, identity, value_sets
from ..records.rows import axes, describe, names
from ..studies.kinds import open_study
from .audit_formats import FORMATS, Finding
from .options import open_project

_UNCOMMITTED = {"commit": None, "author": None, "date": None, "subject": "not committed"}


def main(arguments: Namespace) -> None:
    print(FORMATS[arguments.format](audit(open_project(arguments), arguments.old, arguments.new)))


def audit(project: Project, old: str, new: str | None) -> Finding:
    """With no `new`, against the working tree. It needs neither the store nor the data."""
    auditor = _Auditor(project, _commit(project, old), new and _commit(project, new))
    studies = dict.fromkeys([*auditor.planned(auditor.old), *auditor.planned(auditor.new)])
    found = {study: auditor.compare(study) for study in studies}
    return {"old": old, "new": new, "studies": {study: own for study, own in found.items() if any(own.values())}}


def _commit(project: Project, revision: str) -> str:
    try:
        return project.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except InputError:
        raise InputError(f"{revision!r} is not a revision of a git repository in {project.root}") from None


class _Auditor:
    def __init__(self, project: Project, old: str, new: str | None) -> None:
        self.project, self.old, self.new = project, old, new
        self.planned = cache(self._planned)

    def _planned(self, revision: str | None) -> dict[str, list[Text]]:
        """Each study's runs as today's code reads that revision's `params.yaml`, or else as it reported them."""
        snapshot, studies = Snapshot(self.project, revision), {}
        try:
            project = Project.of(self.project.root, Document(snapshot.read("params.yaml") or ""), devices="cpu")
        except InputError:
            return {}
        planner = Planner(project)
        for name, written in project.params.studies.items():
            try:
                study = open_study(planner, name)
                # What a search will choose is not known yet, so its description stands for it.
                tune = {"tune": json.dumps(written["tune"])} if study.ranges else {}
                rows = [as_text(planner.draft(point).row) | tune for point in study.drafts]
                studies[name] = list({identity(row): row for row in rows}.values())
            except InputError:
                studies[name] = [run.settings for run in snapshot.runs(name)]
        return studies

    def compare(self, study: str) -> Finding:
        before, after = (Snapshot(self.project, revision).runs(study) for revision in (self.old, self.new))
        was, now = (self.planned(revision).get(study, []) for revision in (self.old, self.new))
        changes = list(self._written_changes(study, was, now))
        reported = [run.settings for run in after]
        fixed = not any("tune" in row for row in now) and not is_adaptive(self.project.params.studies.get(study))
        if before and (current := now if self.new is None and fixed else reported):
            explained = _changed(was, now)
            for change in _changes([run.settings for run in before], current):
                if change["setting"] not in explained:
                    cause = "default" if fixed else "default or search"
                    changes.append(
                        change | {"cause": cause, "commits": self._default_commits(study, change["setting"])}
                    )
        shared = {identity(run.settings): run.provenance for run in before}
        pairs = [(shared[key], run.provenance) for run in after if (key := identity(run.settings)) in shared]
        outdated = fixed and after and changes and set(map(identity, reported)) != set(map(identity, now))
        return {
            "settings": changes,
            "basis": {part: n for part in BASIS if (n := sum(a.get(part) != b.get(part) for a, b in pairs))},
            "cells": list(_moved_cells(before, after)),
            "reports_outdated": bool(outdated) and self.new is None,
        }

    def _written_changes(self, study: str, was: list[Text], now: list[Text]) -> Iterator[Finding]:
        if bool(was) != bool(now):
            changes = [_change("study", ["present"] if was else [], ["present"] if now else [], names(was), names(now))]
        else:
            changes = list(_changes(was, now))
        for change in changes:
            commits, setting = [], change["setting"]
            for commit in [*self._log("--", "params.yaml"), *([] if self.new else [_UNCOMMITTED])]:
                parent = f"{commit['commit']}^" if commit["commit"] else "HEAD"
                first, second = (self.planned(revision).get(study, []) for revision in (parent, commit["commit"]))
                if setting in _changed(first, second) or (setting == "study" and bool(first) != bool(second)):
                    commits.append(commit)
            yield change | {"cause": "params.yaml", "commits": commits}

    def _default_commits(self, study: str, setting: str) -> list[Finding]:
        """Those that changed a line of code which sets it or, if the code is elsewhere, that changed the report."""
        pattern = rf"""(^|[^[:alnum:]_]){setting.rpartition(".")[2]}_?["']?:.*[=0-9"]"""
        commits = self._log(f"-G{pattern}", "--", "*.py")
        if self.new is None and self.project.git("diff", "--name-only", f"-G{pattern}", "HEAD", "--", "*.py"):
            commits = [*commits, _UNCOMMITTED]
        return commits or self._log("--", f"reports/{study}/runs.csv") or [_UNCOMMITTED]

    def _log(self, *arguments: str) -> list[Finding]:
        span = f"{self.old}...{self.new or 'HEAD'}"
        lines = self.project.git("log", "--reverse", "--format=%h%x00%an%x00%as%x00%s", span, *arguments).splitlines()
        return [dict(zip(_UNCOMMITTED, line.split("\0"), strict=True)) for line in lines]


def _change(setting: str, old: list[str], new: list[str], removed: list[str], added: list[str]) -> Finding:
    return {"setting": setting, "old": old, "new": new, "runs_removed": removed, "runs_added": added}


def _changed(was: list[Text], now: list[Text]) -> list[str]:
    old, new = value_sets(was), value_sets(now)
    changed = [name for name in {**old, **new} if set(old.get(name, [])) != set(new.get(name, []))]
    if not changed and set(map(identity, was)) != set(map(identity, now)):
        return ["cases"]  # the same values, in other combinations
    return changed


def _changes(was: list[Text], now: list[Text]) -> Iterator[Finding]:
    def only_in(rows: list[Text], others: list[Text], setting: str) -> list[str]:
        def mark(row: Text) -> object:
            return identity(row) if setting == "cases" else row.get(setting)

        known = set(map(mark, others))
        return [name for row, name in zip(rows, names(rows), strict=True) if mark(row) not in known]

    changed, old, new = _changed(was, now), value_sets(was), value_sets(now)
    for setting in changed:
        if "." not in setting or setting.split(".")[0] not in changed:  # a label already shows its options
            removed, added = only_in(was, now, setting), only_in(now, was, setting)
            yield _change(setting, old.get(setting, []), new.get(setting, []), removed, added)


def _moved_cells(before: list[Reported], after: list[Reported]) -> Iterator[Finding]:
    if not before or not after:
        return
    varying = list(dict.fromkeys(axis for runs in (before, after) for axis in axes([run.settings for run in runs])))
    cells: dict[str, tuple[list[float], list[float]]] = {}
    for side, runs in enumerate((before, after)):
        for run in runs:
            score = run.outcome.get(metric_among(run.outcome).name)
            own = cells.setdefault(describe(run.settings, varying) or "all runs", ([], []))
            own[side].append(float(score or "inf"))
    for cell, sides in cells.items():
        old, new = (_spread(sorted(scores)) for scores in sides)
        if old != new:
            comparable = old and new and None not in (old["mean"], new["mean"])
            moved = new["mean"] - old["mean"] if old and new and comparable else None
            spreads = [side["std"] for side in (old, new) if side and side["std"]]
            relative = moved / fmean(std**2 for std in spreads) ** 0.5 if moved is not None and spreads else None
            yield {"cell": cell, "old": old, "new": new, "moved": moved, "moved_in_stds": relative}


def _spread(scores: list[float]) -> Finding | None:
    if not scores:
        return None
    finite = scores[-1] < float("inf")
    std = stdev(scores) if finite and len(scores) > 1 else None
    return {"mean": fmean(scores) if finite else None, "std": std, "seeds": len(scores)}
