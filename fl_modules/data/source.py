"""A dataset in memory, and where it comes from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from ..errors import AbsentDataError, InputError
from ..seeds import stream

Kind = Literal["grey", "colour", "tiny", "table"]
Part = tuple[np.ndarray, np.ndarray]

_TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs are float32, with images as `[N, C, H, W]`. Labels index `classes`."""

    inputs: np.ndarray
    labels: np.ndarray
    test_inputs: np.ndarray
    test_labels: np.ndarray
    classes: list[str]
    owners: np.ndarray | None = None
    """The client of each training example, where the data names one."""

    @classmethod
    def of(cls, train: Part, test: Part | None = None, owners: np.ndarray | None = None) -> "Dataset":
        """Numbers the labels in sorted order. Without a test part, a fixed fifth is held out for it."""
        inputs, labels = train
        if test is None:
            order = stream(0, "test").permutation(len(labels))
            held, kept = np.split(order, [round(_TEST_SHARE * len(order))])
            test, inputs, labels = (inputs[held], labels[held]), inputs[kept], labels[kept]
            owners = None if owners is None else owners[kept]
        if inputs.shape[1:] != test[0].shape[1:]:
            raise InputError(f"training inputs are {list(inputs.shape[1:])}, and test inputs {list(test[0].shape[1:])}")
        classes, numbers = np.unique(np.concatenate([labels, test[1]]), return_inverse=True)
        if len(classes) < 2 or not len(test[1]):
            raise InputError(f"the data needs two classes and some test examples; it has {classes.tolist()}")
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise InputError(f"labels must name classes, but one is {classes[classes % 1 != 0][0]}")
        for part, values in (("training", train[0]), ("test", test[0])):
            if values.dtype.kind == "f" and not np.isfinite(values.sum(dtype=np.float64)):
                row, *place = np.argwhere(~np.isfinite(values))[0].tolist()
                raise InputError(f"{part} example {row + 1} has a missing or infinite value at index {place}")
        # BatchNorm is scored on batches of test examples, which therefore must not be sorted by class.
        order = stream(0, "test order").permutation(len(test[1]))
        return cls(
            inputs.astype(np.float32, copy=False),
            numbers[: len(labels)],
            test[0][order].astype(np.float32, copy=False),
            numbers[len(labels) :][order],
            [str(name).removesuffix(".0") for name in classes.tolist()],
            owners,
        )

    def standardise(self, mean: float | np.ndarray, deviation: float | np.ndarray) -> "Dataset":
        """In place, because the images can take gigabytes."""
        for inputs in (self.inputs, self.test_inputs):
            inputs -= mean
            inputs /= deviation
        return self

    def standardise_pixels(self) -> "Dataset":
        """By the mean and deviation of all training values."""
        mean = self.inputs.mean(dtype=np.float64)
        squares = np.einsum("i,i", flat := self.inputs.ravel("K"), flat, dtype=np.float64)
        return self.standardise(float(mean), float(np.sqrt(squares / flat.size - mean**2)) or 1)


class Source(ABC):
    """`folder` is the data folder."""

    kind: ClassVar[Kind] = "table"
    """Picks the default model and number of rounds."""

    @abstractmethod
    def files(self, folder: Path) -> Sequence[Path]:
        """The files that the data is read from, downloaded if need be."""

    @abstractmethod
    def load(self, folder: Path) -> Dataset: ...

    def needs_download(self, folder: Path) -> bool:
        return False

    def digest(self, folder: Path) -> str:
        total = hashlib.sha256()
        for file in self.files(folder):
            total.update(self.role(file).encode() + hashlib.sha256(file.read_bytes()).digest())
        return total.hexdigest()

    def role(self, file: Path) -> str:
        """What a file's place says about its contents."""
        return ""


def locate(path: str, folder: Path) -> Path:
    """A path is taken from the data folder, unless it is absolute or starts with `./` or `../`."""
    place = Path(path) if path.startswith(("./", "../")) else folder / Path(path).expanduser()
    if not place.exists():
        raise AbsentDataError(f"{place} does not exist; a path is taken from the data folder unless it starts with ./")
    return place
