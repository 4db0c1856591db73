"""A dataset in memory, and where it comes from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from ..errors import AbsentDataError, InputError
from ..seeds import stream
from .labels import check_not_a_quantity, check_test_labels, check_whole

Kind = Literal["grey", "colour", "tiny", "table"]
Part = tuple[np.ndarray, np.ndarray]
Names = list[str] | str | None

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
        has_own_test = test is not None
        if test is None:
            order = stream(0, "test").permutation(len(labels))
            held, kept = np.split(order, [round(_TEST_SHARE * len(order))])
            test, inputs, labels = (inputs[held], labels[held]), inputs[kept], labels[kept]
            owners = None if owners is None else owners[kept]
        if inputs.shape[1:] != test[0].shape[1:]:
            raise InputError(f"training inputs are {list(inputs.shape[1:])}, and test inputs {list(test[0].shape[1:])}")
        values, numbers = np.unique(np.concatenate([labels, test[1]]), return_inverse=True)
        if len(values) < 2 or not len(test[1]):
            raise InputError(f"the data needs two classes and some test examples; it has {values.tolist()}")
        check_whole(values, "labels")
        classes = [str(int(value) if isinstance(value, float) else value) for value in values.tolist()]
        _check_finite("training", train[0])
        _check_finite("test", test[0])
        check_not_a_quantity(values, numbers, [inputs, test[0]])
        labels, test_labels = np.split(numbers, [len(labels)])
        if has_own_test:  # a rare class may fall wholly in the held-out fifth, and that is no misreading
            check_test_labels(labels, test_labels, classes)
        # So that any part of the test examples is a fair sample, even if their file is sorted by class.
        order = stream(0, "test order").permutation(len(test_labels))
        return cls(
            inputs.astype(np.float32, copy=False),
            labels,
            test[0][order].astype(np.float32, copy=False),
            test_labels[order],
            classes,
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


def _check_finite(part: str, values: np.ndarray) -> None:
    """As float32, in which a larger number is infinite."""
    largest = np.finfo(np.float32).max
    if values.dtype.kind == "f" and values.size and not (-largest <= values.min() and values.max() <= largest):
        row, *place = np.argwhere(~(np.abs(values) <= largest))[0].tolist()
        raise InputError(f"{part} example {row + 1} has a missing or infinite value at index {place}")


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


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else names or []


@contextmanager
def blaming(*files: Path) -> Iterator[None]:
    """Starts the message of a refusal with the files that were being read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{' and '.join(map(str, files))}: {error}") from error
