"""Whole commands, in a scratch project."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..report.formats import markdown
from ..scaffold import init
from .timing import Bench

_BIN = Path(sys.executable).parent


def _call(folder: Path, *words: str) -> None:
    environment = {**os.environ, "PATH": f"{_BIN}{os.pathsep}{os.environ['PATH']}", "MLFLOW_TRACKING_URI": ""}
    subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)


def _write(folder: Path, study: dict[str, object], **top: object) -> None:
    (folder / "params.yaml").write_text(json.dumps({"run": ["timed"], "studies": {"timed": study}, **top}))


def workers(bench: Bench) -> str:
    """From the start of the command to its end, on two runs of the MNIST net."""
    with TemporaryDirectory() as scratch:
        folder, random = Path(scratch), np.random.default_rng(0)
        count = 50 if bench.small else 7500
        np.savez(
            folder / "x.npz", x=random.integers(256, size=(count, 28, 28), dtype=np.uint8), y=np.arange(count) % 10
        )
        study = {"dataset": {"path": "./x.npz"}, "model": "cnn", "clients": 10, "participation": 1, "lr": 0.01}

        def train(devices: int) -> None:
            _write(folder, {**study, "rounds": 1 if bench.small else 30, "seed": [0, 1]}, devices=["cpu"] * devices)
            shutil.rmtree(folder / ".byzlab", ignore_errors=True)
            _call(folder, "byzlab", "stage", "train", "timed")

        one, two = (bench.time(partial(train, devices)) for devices in (1, 2))
    return markdown(
        ["one CPU worker (s)", "two (s)", "ratio"], [[f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]], "Timed once."
    )


def start_up(bench: Bench) -> str:
    with TemporaryDirectory() as scratch:
        init(folder := Path(scratch))
        if bench.small:
            _write(folder, {"dataset": "digits", "rounds": 1})
        calls = {words: partial(_call, folder, *words.split()) for words in ("byzlab --help", "dvc repro")}
        rows = [[words, f"{timing.cold:.3g}", timing.duration()] for words, timing in bench.race(calls).items()]
    return markdown(
        ["command", "cold (s)", "again (s)"], rows, "The first `dvc repro` runs `quick`; later ones have nothing to do."
    )
