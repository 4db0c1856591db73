"""A folder of images, with a subfolder for each class."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from ..errors import InputError
from .decoding import open_picture
from .pixels import Picture, stack_pictures
from .registry import DATASETS
from .source import Dataset, Source, blaming, locate

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


@DATASETS.register("images")
@dataclass
class ImageFolder(Source):
    """`path/<class>/` or `path/{train,test}/<class>/`, scaled to [−1, 1] as CIFAR-10 is.

    Images are resized to `size` pixels square, or else to the training images' commonest size.
    Hidden files, and files that are not named as images, are passed over.
    """

    path: str
    size: PositiveInt | None = None
    kind = "colour"

    def parts(self, folder: Path) -> list[list[Path]]:
        root = locate(self.path, folder)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder of images; give its format as `name`, such as csv or libsvm")
        if (root / "train").is_dir() and not (root / "test").is_dir():
            raise InputError(f"{root} has a train folder but no test folder")
        return [_list(root / "train"), _list(root / "test")] if (root / "train").is_dir() else [_list(root)]

    def files(self, folder: Path) -> list[Path]:
        return [file for part in self.parts(folder) for file in part]

    def role(self, file: Path) -> str:
        return f"{file.parent.parent.name == 'test'}/{file.parent.name}"

    def load(self, folder: Path) -> Dataset:
        parts = self.parts(folder)
        pictures = [[self._open(file) for file in part] for part in parts]
        size = Counter(picture.size for picture in pictures[0]).most_common(1)[0][0]
        labels = [np.array([file.parent.name for file in part]) for part in parts]
        train, *test = zip(stack_pictures(pictures, size), labels, strict=True)
        with blaming(locate(self.path, folder)):
            return Dataset.of(train, test[0] if test else None).standardise(127.5, 127.5)

    def _open(self, file: Path) -> Picture:
        picture = open_picture(file)
        return picture.resize((self.size, self.size)) if self.size else picture


def _list(root: Path) -> list[Path]:
    files = [
        group / name
        for group in sorted(root.iterdir())
        if group.is_dir() and not group.name.startswith((".", "__"))
        for name in sorted(os.listdir(group))  # noqa: PTH208 (sorting paths is ten times slower)
        if name.lower().endswith(_SUFFIXES) and not name.startswith(".")
    ]
    if not files:
        raise InputError(f"{root} has no images in class folders, such as {root / 'cat' / '1.png'}")
    return files
