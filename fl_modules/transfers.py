"""Sending small arrays to a GPU without waiting for it."""

import numpy as np
import torch
from torch import Tensor


def upload(values: Tensor | np.ndarray, device: torch.device | str) -> Tensor:
    """A plain copy waits for all the work queued on the GPU. One from pinned memory only joins the queue."""
    tensor = torch.as_tensor(values)
    if not tensor.is_cpu or torch.device(device).type == "cpu":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
