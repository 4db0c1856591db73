"""Datasets, their partitions, and who takes part. Nothing here needs torch until data is loaded."""

from pathlib import Path

from . import arrays, builtin, images, tabular  # noqa: F401 (they register)
from .partitions import PARTITIONS
from .registry import DATASETS
from .source import Dataset, Source

__all__ = ["DATASETS", "PARTITIONS", "Dataset", "Source", "format_of"]

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".libsvm", ".svm"), "libsvm"),
    ".npz": "npz",
    ".parquet": "parquet",
}


def format_of(path: str) -> str:
    """The reader for a path's suffix. Anything else is taken for a folder of images."""
    return _FORMATS.get(Path(path).suffix.lower(), "images")
