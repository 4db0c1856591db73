"""Any byzlab defense as a Flower strategy: `DefendedAverage("ag_multikrum", f=3)`."""

from typing import Any

import numpy as np
import torch
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg

from fl_modules import make_defense


def flatten(parameters: Parameters) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([array.ravel() for array in parameters_to_ndarrays(parameters)]))


class DefendedAverage(FedAvg):
    def __init__(self, defense: str, f: int, **options: Any) -> None:
        super().__init__(**options)
        self.defense, self.f = make_defense(defense), f

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: Any) -> Any:
        self.sent = parameters
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> tuple[Parameters | None, dict[str, Any]]:
        if not results:
            return None, {}
        weights = flatten(self.sent)
        updates = torch.stack([weights - flatten(result.parameters) for _, result in results])
        weights -= self.defense.aggregate(updates, f=self.f, clients=[client.cid for client, _ in results])
        arrays = parameters_to_ndarrays(self.sent)
        parts = weights.split([array.size for array in arrays])
        return ndarrays_to_parameters([p.numpy().reshape(a.shape) for p, a in zip(parts, arrays, strict=True)]), {}
