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
from ..settings import Learning


def division(settings: Learning) -> Division:
    server_samples = getattr(settings, "server_samples", 0)
    return Division(
        settings.partition,
        settings.clients,
        settings.seed,
        settings.samples,
        settings.validation,
        server_samples,
    )


def resolve_precision(precision: str, device: str) -> Precision:
    if precision == "auto":
        fast = device != "cpu" and torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16" if fast else "fp32"
    return "bf16" if precision == "bf16" else "fp32"


class Workbench:
    """Serves every run with this dataset, model, precision and engine."""

    def __init__(self, settings: Learning, data: Dataset, device: str = "cpu") -> None:
        self.model, self.data, self.device = settings.model, data, device
        self.classes = len(data.classes)
        self.train = Examples(data.inputs, data.labels, device)
        precision = resolve_precision(settings.precision, device)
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

    def split(self, settings: Learning) -> Split:
        return division(settings).split(self.data)
