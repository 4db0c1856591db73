"""A client of pfl-research on our nets: the steps that its `FederatedAveraging` takes for each user."""

import os
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl_modules.engine import Recipe


class _WithLoss(nn.Sequential):
    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self(inputs), labels)

    def metrics(self, inputs: Tensor, labels: Tensor) -> dict[str, Any]:
        return {}


def client(module: nn.Module, inputs: Tensor, labels: Tensor, recipe: Recipe) -> Callable[[], Any]:
    """Trains one client for a round, and gives its update. It keeps its batches, and does not shuffle them."""
    os.environ["PFL_PYTORCH_DEVICE"] = str(inputs.device)
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.internal.bridge import FrameworkBridgeFactory
    from pfl.model.pytorch import PyTorchModel

    own = _WithLoss(deepcopy(module))
    local = partial(torch.optim.SGD, momentum=recipe.momentum)
    model = PyTorchModel(own, local, central_optimizer=torch.optim.SGD(own.parameters(), 1.0))
    data, start = Dataset((inputs, labels)), model.get_parameters()
    settings = NNTrainHyperParams(
        local_num_epochs=recipe.epochs, local_learning_rate=recipe.lr, local_batch_size=recipe.batch_size
    )

    def train() -> Any:
        model.set_parameters(start)
        FrameworkBridgeFactory.sgd_bridge().do_sgd(model, data, settings)
        return model.get_model_difference(start)

    return train
