"""Datasets stored as numbers: LIBSVM text and NumPy archives."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..errors import InputError
from .registry import DATASETS
from .source import Dataset, Part, Source, locate


@dataclass
class Files(Source):
    path: str
    test: str | None = None

    def files(self, folder: Path) -> list[Path]:
        return [locate(path, folder) for path in (self.path, self.test) if path]


@DATASETS.register("libsvm")
@dataclass
class Libsvm(Files):
    """A LIBSVM text file, and optionally a second one to `test` on. Features are used as they are."""

    def load(self, folder: Path) -> Dataset:
        return Dataset.of(*read_libsvm(self.files(folder)))


@DATASETS.register("npz")
@dataclass
class Arrays(Source):
    """A NumPy archive with `x` and `y`, or `x_train` and `y_train`; optionally `x_test`, `y_test` and `client`.

    Images may have their channels first, last or, if grey, left out. Bytes are scaled to [−1, 1].
    """

    path: str

    def files(self, folder: Path) -> list[Path]:
        return [locate(self.path, folder)]

    def load(self, folder: Path) -> Dataset:
        (file,) = self.files(folder)
        try:
            with np.load(file) as archive:
                arrays = {name.lower().removesuffix("_train"): archive[name] for name in archive.files}
        except (BadZipFile, EOFError, TypeError, ValueError) as error:
            raise InputError(f"{file} is not a NumPy archive of plain arrays: {error}") from error

        def part(suffix: str) -> Part:
            inputs, labels = (arrays.get(f"{name}{suffix}") for name in "xy")
            if inputs is None or labels is None or labels.size != len(inputs):
                found = {name: list(array.shape) for name, array in arrays.items()}
                raise InputError(f"{file} needs x{suffix}, and y{suffix} with one label for each row; it has {found}")
            return _as_inputs(inputs), labels.ravel()

        return Dataset.of(part(""), part("_test") if "x_test" in arrays else None, arrays.get("client"))


def _as_inputs(values: np.ndarray) -> np.ndarray:
    if values.ndim < 3:
        return values.reshape(len(values), -1)
    if values.ndim == 3:
        values = values[:, None]
    elif values.shape[-1] in (1, 3) and values.shape[1] not in (1, 3):
        values = np.moveaxis(values, -1, 1)
    return values / np.float32(127.5) - 1 if values.dtype == np.uint8 else values


def read_libsvm(files: list[Path]) -> tuple[Part, Part | None]:
    from sklearn.datasets import load_svmlight_files

    names = " or ".join(map(str, files))
    try:
        arrays = load_svmlight_files([BytesIO(file.read_text("utf-8-sig").encode()) for file in files])
    except ValueError as error:
        raise InputError(f"{names} is not LIBSVM text: {error}") from error
    train, *test = [(x.toarray(), y) for x, y in zip(arrays[::2], arrays[1::2], strict=True)]
    return train, test[0] if test else None
