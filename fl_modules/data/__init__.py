"""Datasets, their partitions, and who takes part. Nothing here needs torch until data is loaded."""

from pathlib import Path

from . import builtin, images, tables  # noqa: F401 (they register)
from .partitions import PARTITIONS
from .source import DATASETS, Dataset, Source

__all__ = ["DATASETS", "PARTITIONS", "Dataset", "Source", "format_of"]

_FORMATS = {".libsvm": "libsvm", ".svm": "libsvm"}


def format_of(path: str) -> str:
    """The reader for a path's suffix. Anything else is taken for a folder of images."""
    return _FORMATS.get(Path(path).suffix.lower(), "images")
