"""Whole commands, in a scratch project."""

import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import psutil

from fl_modules.errors import TrainingError

from ..project.params import Document
from ..reporting.formats import markdown
from .timing import Bench

_BIN = Path(sys.executable).parent
_PAPER = {
    "mnist": ((28, 28), 60_000, 100),
    "fashion_mnist": ((28, 28), 60_000, 100),
    "cifar10": ((32, 32, 3), 50_000, 200),
}


def _call(folder: Path, *words: str) -> int:
    """Returns the peak memory of the command and all its processes, with shared pages counted once."""
    environment = {**os.environ, "PATH": f"{_BIN}{os.pathsep}{os.environ['PATH']}", "MLFLOW_TRACKING_URI": ""}
    peak = 0
    with (
        TemporaryFile("w+") as log,
        psutil.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log) as process,
    ):
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        while waiter.is_alive():
            waiter.join(1)
            with suppress(psutil.Error):
                usage = [own.memory_full_info() for own in (process, *process.children(recursive=True))]
                peak = max(peak, sum(getattr(own, "pss", own.rss) for own in usage))
        if process.returncode:
            log.seek(0)
            raise TrainingError(f"`{' '.join(words)}` failed:\n{log.read()[-2000:]}")
    return peak


def _write(folder: Path, study: dict[str, object], **top: object) -> None:
    (folder / "params.yaml").write_text(json.dumps({"run": ["timed"], "studies": {"timed": study}, **top}))


def _images(file: Path, shape: tuple[int, ...], count: int, tests: int = 100) -> None:
    pixels = np.random.default_rng(0).integers(256, size=(count + tests, *shape), dtype=np.uint8)
    labels = np.arange(count + tests) % 10
    np.savez(file, x=pixels[tests:], y=labels[tests:], x_test=pixels[:tests], y_test=labels[:tests])


def _measured(bench: Bench, folder: Path, *words: str) -> tuple[float, int]:
    peaks = []
    return bench.time(lambda: peaks.append(_call(folder, *words))), peaks[0]


def paper(bench: Bench) -> str:
    """`ag` and `ag_rates` on made-up images of the real sizes, from an empty store to reports and MLflow."""
    with TemporaryDirectory() as scratch:
        _call(folder := Path(scratch), "byzlab", "init", "--papers", ".")
        params, datasets = Document.read(folder / "params.yaml").data(), {}
        for name, (shape, count, rounds) in _PAPER.items():
            _images(folder / f"{name}.npz", shape, *((100, 10) if bench.small else (count, 10_000)))
            datasets[name] = {"dataset": {"path": f"./{name}.npz"}, "rounds": 1 if bench.small else rounds}
        studies = {}
        for name in ("ag", "ag_rates"):
            written = params["studies"][name]
            cases = [datasets[dataset] for dataset in np.atleast_1d(written.pop("dataset"))]
            studies[name] = {**written, "model": "cnn", "cases": cases, **({"seed": 0} if bench.small else {})}
        (folder / "params.yaml").write_text(json.dumps({"run": list(studies), "studies": studies}))
        seconds, peak = _measured(bench, folder, "byzlab", "run")
    return markdown(["seconds", "host memory (GB)"], [[f"{seconds:.0f}", f"{peak / 1e9:.1f}"]], "Timed once.")


def scale(bench: Bench) -> str:
    """Each stage on a grid of the paper's size, and on ten times that."""
    stages = {"plan": "plan", "train": "train timed", "tables": "tables timed", "variance": "variance timed"}
    stages["publish"] = "publish"
    grid: dict[str, object] = {
        "dataset": "digits",
        "rounds": 3,
        "local_epochs": 1,
        "attack": ["lie", "fe"],
        "byzantine": [10, 20, 30],
    }
    grid["defense"] = ["none", "multikrum", "ag_multikrum", "auror", "ag_auror"]
    columns: list[list[tuple[float, int]]] = []
    sizes = (1, 2) if bench.small else (17, 170)
    for seeds in sizes:
        with TemporaryDirectory() as scratch:
            _write(folder := Path(scratch), {**grid, "seed": list(range(seeds))})
            _call(folder, "byzlab", "stage", "tune", "timed")
            columns.append([])
            for words in stages.values():
                (folder / "mlflow.db").unlink(missing_ok=True)  # so that `publish` logs every run
                columns[-1].append(_measured(bench, folder, "byzlab", "stage", *words.split()))
    rows = [
        [stage, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}", f"{peak / 1e9:.2f}"]
        for stage, (small, _), (large, peak) in zip(stages, *columns, strict=True)
    ]
    header = ["stage", *(f"{30 * seeds:,} runs (s)" for seeds in sizes), "ratio", "peak of the larger (GB)"]
    return markdown(header, rows, "Timed once.")


def workers(bench: Bench) -> str:
    """From the start of the command to its end, on two runs of the MNIST net."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _images(folder / "x.npz", (28, 28), 50 if bench.small else 7500)
        study = {"dataset": {"path": "./x.npz"}, "model": "cnn", "clients": 10, "participation": 1, "lr": 0.01}

        def train(devices: int) -> None:
            _write(folder, {**study, "rounds": 1 if bench.small else 60, "seed": [0, 1]}, devices=["cpu"] * devices)
            shutil.rmtree(folder / ".byzlab", ignore_errors=True)
            _call(folder, "byzlab", "stage", "train", "timed")

        one, two = (bench.time(partial(train, devices)) for devices in (1, 2))
    return markdown(
        ["one CPU worker (s)", "two (s)", "ratio"], [[f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]], "Timed once."
    )


def own_code(bench: Bench) -> str:
    """A study of short runs with a built-in rule, and with the same rule as a user's function."""
    study = {"dataset": "digits", "clients": 10, "participation": 1, "local_epochs": 1}
    rows = []
    for runs, rounds in [(2, 1)] if bench.small else [(10, 3), (60, 3), (60, 30)]:
        seconds = []
        for defense in ("mean", "rule.py:mean"):
            with TemporaryDirectory() as scratch:
                _write(folder := Path(scratch), {**study, "rounds": rounds, "defense": defense, "seed": [*range(runs)]})
                (folder / "rule.py").write_text("def mean(updates):\n    return updates.mean(0)\n")
                seconds.append(_measured(bench, folder, "byzlab", "run")[0])
        rows.append([str(runs), str(rounds), *(f"{own:.1f}" for own in seconds), f"{seconds[1] / seconds[0]:.2f}"])
    return markdown(["runs", "rounds", "built in (s)", "your own (s)", "ratio"], rows, "Timed once.")


def start_up(bench: Bench) -> str:
    with TemporaryDirectory() as scratch:
        _call(folder := Path(scratch), "byzlab", "init", "--papers", ".")
        if bench.small:
            _write(folder, {"dataset": "digits", "rounds": 1})
        calls = {words: partial(_call, folder, *words.split()) for words in ("byzlab --help", "dvc repro")}
        rows = [[words, f"{timing.cold:.3g}", timing.duration()] for words, timing in bench.race(calls).items()]
    return markdown(
        ["command", "cold (s)", "again (s)"], rows, "The first `dvc repro` runs `quick`; later ones have nothing to do."
    )
