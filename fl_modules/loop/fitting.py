"""Runs a simulation under a Lightning Trainer."""

import logging
import warnings
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from ..algorithms.base import Simulation
from .logger import SeriesLogger
from .module import Rounds
from .variance_callback import Variance, table_of

# Any installed package could add a callback that no key knows of, and looking for them takes as long as a short run.
_INSTALLED_CALLBACKS = "lightning.pytorch.trainer.connectors.callback_connector._load_external_callbacks"


def fit(
    simulation: Simulation[Any], callbacks: Sequence[Callback] = (), monitored: bool = False
) -> list[dict[str, Any]]:
    """Plays every run to its end, and returns their results. `monitored` is for callbacks that read the metrics."""
    variance = [Variance()] if any(map(table_of, simulation.runs)) else []
    loggers = [SeriesLogger(run) for run in simulation.runs]
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    with TemporaryDirectory() as root, warnings.catch_warnings(), patch(_INSTALLED_CALLBACKS, lambda group: []):
        # Its advice is about optimizers, data loaders and accelerators, all of which are the engine's.
        warnings.filterwarnings("ignore", module="lightning")
        Trainer(
            accelerator="cpu",
            max_epochs=1,
            callbacks=[*variance, *callbacks],
            # Under SLURM, Lightning would otherwise join the job's tasks and load a stray checkpoint.
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            logger=loggers,
            log_every_n_steps=1,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        ).fit(Rounds(simulation, monitored))
    for logger in loggers:
        del logger.run  # the Trainer lingers, and would keep the runs' tensors
    return [run.result() for run in simulation.runs]
