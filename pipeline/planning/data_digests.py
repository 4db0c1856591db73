"""The digest of each dataset. One that is not on this machine is fetched only when a run must train on it."""

from pathlib import Path

from fl_modules.data import Source
from fl_modules.errors import AbsentDataError
from fl_modules.registry import Choice

from ..records.store import digest


def dataset_id(dataset: Choice) -> str:
    return digest(dataset.spec(labelled=False))


class Datasets:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[str, str | None] = {}

    @property
    def met_absent(self) -> bool:
        return None in self._digests.values()

    def digest(self, dataset: Choice) -> str | None:
        """None if the dataset is absent."""
        name = dataset_id(dataset)
        if name not in self._digests:
            source = dataset.build()
            try:
                self._digests[name] = None if source.needs_download(self.folder) else self._read(source)
            except AbsentDataError:
                self._digests[name] = None
        return self._digests[name]

    def fetch(self, dataset: Choice) -> None:
        """Downloads it, or says what is missing."""
        if self.digest(dataset) is None:
            self._digests[dataset_id(dataset)] = self._read(dataset.build())

    def _read(self, source: Source) -> str:
        return source.digest(self.folder)[:16]
