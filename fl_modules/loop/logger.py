"""The way by which metrics leave the loop."""

from typing import Any

from lightning.pytorch.loggers import Logger

from ..algorithms.base import Run


class SeriesLogger(Logger):
    """Adds a run's metrics, and whatever its callbacks pass to `self.log`, to the series of its record.

    They stay with the run until then, and so are in its checkpoints. MLflow and a study's other loggers are fed from
    the series by one process, since workers may be many and on other machines.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run

    @property
    def name(self) -> str:
        return "series"

    @property
    def version(self) -> int:
        return self.run.seed

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The record has the settings."""

    def log_metrics(self, metrics: dict[str, Any], step: int | None = None) -> None:
        """For the round just played. Lightning's own count of steps starts again when a run resumes."""
        self.run.record({name: value for name, value in metrics.items() if name != "epoch"})
