"""An audit as text for people, Markdown for a pull request, and JSON for scripts."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..reporting.formats import markdown, markdown_text

Table = tuple[list[str], list[list[str]]]
_NAMED = 3


Finding = dict[str, Any]
"""Any part of an audit, as its JSON has it."""


def _runs(change: Finding) -> str:
    parts = []
    for verb in ("added", "removed"):
        if runs := change[f"runs_{verb}"]:
            parts.append(f"{len(runs)} {verb} ({'; '.join(runs[:_NAMED])}{'; …' * (len(runs) > _NAMED)})")
    return ", ".join(parts)


def _score(side: Finding | None) -> str:
    if side is None or side["mean"] is None:
        return "none" if side is None else "diverged"
    return f"{side['mean']:.4g}" + ("" if side["std"] is None else f" ± {side['std']:.2g}") + f" ({side['seeds']})"


def _tables(study: Finding) -> Iterator[Table]:
    settings = [
        [
            change["setting"],
            f"{', '.join(change['old']) or 'unset'} → {', '.join(change['new']) or 'unset'}",
            change["cause"],
            "; ".join(" ".join(filter(None, commit.values())) for commit in change["commits"]),
            _runs(change),
        ]
        for change in study["settings"]
    ]
    settings += [[part, "changed", "", "", f"{count} retrained"] for part, count in study["basis"].items()]
    cells = [
        [
            cell["cell"],
            f"{_score(cell['old'])} → {_score(cell['new'])}",
            "" if cell["moved"] is None else f"{cell['moved']:+.3g}",
            "" if cell["moved_in_stds"] is None else f"{cell['moved_in_stds']:+.1f}",
        ]
        for cell in study["cells"]
    ]
    tables = [
        (["setting", "values", "set in", "commits", "runs"], settings),
        (["cell", "mean ± std (seeds)", "moved", "in stds over seeds"], cells),
    ]
    return (table for table in tables if table[1])


def _render(audit: Finding, heading: Callable[[str], str], table: Callable[[Table], str]) -> str:
    parts = []
    for name, study in audit["studies"].items():
        parts += [heading(f"{name}: {audit['old']} → {audit['new'] or 'working tree'}"), *map(table, _tables(study))]
        parts += ["Its reports do not show these settings yet; run `dvc repro`.\n"] * study["reports_outdated"]
    return "\n".join(parts).rstrip() or "No setting or result changed."


def _plain(table: Table) -> str:
    header, rows = table
    lines = [
        f"  {name}: {first}\n" + "".join(f"      {h}: {v}\n" for h, v in zip(header[2:], rest, strict=True) if v)
        for name, first, *rest in rows
    ]
    return "".join(lines)


FORMATS: dict[str, Callable[[Finding], str]] = {
    "text": lambda audit: _render(audit, str, _plain),
    "markdown": lambda audit: _render(audit, lambda text: f"### {markdown_text(text)}\n", lambda own: markdown(*own)),
    "json": lambda audit: json.dumps(audit, indent=1),
}
