"""Datasets with a row of numbers for each example."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np

from ..errors import InputError
from .source import DATASETS, Dataset, Part, Source, locate


@dataclass
class _Files(Source):
    path: str
    test: str | None = None

    def files(self, folder: Path) -> list[Path]:
        return [locate(path, folder) for path in (self.path, self.test) if path]


@DATASETS.register("libsvm")
@dataclass
class Libsvm(_Files):
    """A LIBSVM text file, and optionally a second one to `test` on. Features are used as they are."""

    def load(self, folder: Path) -> Dataset:
        return Dataset.of(*read_libsvm(self.files(folder)))


def read_libsvm(files: list[Path]) -> tuple[Part, Part | None]:
    from sklearn.datasets import load_svmlight_files

    names = " or ".join(map(str, files))
    try:
        arrays = load_svmlight_files([BytesIO(file.read_text("utf-8-sig").encode()) for file in files])
    except ValueError as error:
        raise InputError(f"{names} is not LIBSVM text: {error}") from error
    train, *test = [(x.toarray(), y) for x, y in zip(arrays[::2], arrays[1::2], strict=True)]
    for file, (inputs, labels) in zip(files, [train, *test], strict=True):
        for row in np.flatnonzero(~(np.isfinite(inputs).all(1) & np.isfinite(labels))):
            raise InputError(f"{file}: example {row + 1} holds a value that is not a finite number")
    return train, test[0] if test else None
