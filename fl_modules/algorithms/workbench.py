"""The data and the network that a stack's runs share."""

from functools import cached_property

import torch
from torch import Tensor, nn

from ..data import Dataset
from ..data.partitions import Division, Split
from ..engine import Examples, make_network
from ..engine.paths import Precision, flatten_weights
from ..models import make_model
from ..seeds import derive
from ..settings import LearningSettings
from ..transfers import upload


def division(settings: LearningSettings) -> Division:
    server_samples = getattr(settings, "server_samples", 0)
    return Division(
        settings.partition,
        settings.clients,
        settings.seed,
        settings.samples,
        settings.validation,
        server_samples,
    )


def resolve_precision(precision: str, model: str, has_bf16: bool) -> Precision:
    """Logistic regression gains nothing from bf16, which would drown its distance from the optimum."""
    if precision == "auto":
        return "bf16" if has_bf16 and model != "logistic" else "fp32"
    return "bf16" if precision == "bf16" else "fp32"


def computes_bf16(device: str) -> bool:
    """In hardware, which NVIDIA's cards do from sm_80."""
    return device != "cpu" and (bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8)


class Workbench:
    """Serves every run with this dataset, model, precision and engine."""

    def __init__(self, settings: LearningSettings, data: Dataset, device: str = "cpu") -> None:
        self.model, self.data, self.device = settings.model, data, device
        self.classes = len(data.classes)
        self.train = Examples(data.inputs, data.labels, device)
        precision = resolve_precision(settings.precision, settings.model.name, computes_bf16(device))
        self.network = make_network(
            self.module(), self.train.inputs[:3], precision, None if settings.engine == "auto" else settings.engine
        )

    @cached_property
    def test(self) -> Examples:
        return Examples(self.data.test_inputs, self.data.test_labels, self.device)

    def module(self, seed: int = 0) -> nn.Module:
        return make_model(self.model, self.data.inputs.shape[1:], self.classes, derive(seed, "weights"))

    def initial_weights(self, seed: int) -> Tensor:
        return flatten_weights(self.module(seed)).to(self.device)

    def split(self, settings: LearningSettings) -> Split:
        return division(settings).split(self.data)

    def scored_on(self, split: Split) -> tuple[Tensor, Tensor]:
        """The inputs and labels of its validation data, if it holds any out, and else of the test data."""
        if len(split.validation):
            return self.train.gather(upload(split.validation, self.device))
        return self.test.inputs, self.test.labels
