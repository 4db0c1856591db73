"""An example defense. Name it in params.yaml as `my_defense.py:near_median`."""

import torch


def near_median(updates: torch.Tensor, f: int) -> torch.Tensor:
    """Averages the n − f uploads that are nearest to the coordinate-wise median."""
    distances = (updates - updates.median(0).values).norm(dim=1)
    return updates[distances.argsort()[: len(updates) - f]].mean(0)
