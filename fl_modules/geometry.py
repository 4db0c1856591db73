"""Operations on rows `[..., n, d]` that stay right for hostile and for nearly equal values."""

import numpy as np
import torch
from torch import Tensor

_BLOCK = 1 << 20  # values converted to float64 at a time


def all_finite(rows: Tensor) -> bool:
    # The sum is much cheaper than the exact test, and only overflow makes it wrong.
    return bool(rows.sum().isfinite() or rows.isfinite().all())


def finite_rows(rows: Tensor) -> Tensor:
    """The indices of the rows of `[n, d]` that hold no NaN or infinity."""
    return (rows.amax(-1).isfinite() & rows.amin(-1).isfinite()).nonzero()[:, 0]


def mean(rows: Tensor) -> Tensor:
    """The mean row. Dividing before adding means that finite rows have a finite mean."""
    shares = rows.new_full((1, rows.shape[-2]), 1 / rows.shape[-2])
    return (shares @ rows)[..., 0, :].nan_to_num_(nan=float("nan"))


def squared_distances(rows: Tensor) -> Tensor:
    """All pairs, `[..., n, n]` in float64.

    A Gram matrix cancels badly for rows far from the origin, so the origin moves to the row of
    median norm, which a minority cannot push far away.
    """
    middle = torch.linalg.vector_norm(rows, dim=-1).median(-1, keepdim=True).indices
    origin = rows.take_along_dim(middle[..., None], -2)
    width = max(256, _BLOCK // rows[..., 0].numel())
    gram = rows.new_zeros((*rows.shape[:-1], rows.shape[-2]), dtype=torch.float64)
    for block, centre in zip(rows.split(width, -1), origin.split(width, -1), strict=True):
        centred = block.to(torch.float64, copy=True).sub_(centre.double())
        gram += centred @ centred.mT
    norms = gram.diagonal(dim1=-2, dim2=-1)
    return (norms[..., :, None] + norms[..., None, :] - (gram + gram.mT)).clamp_(min=0)


def sort_columns(rows: Tensor) -> Tensor:
    """Each coordinate's values in rising order."""
    if rows.device.type != "cpu":
        return rows.sort(-2).values
    # NumPy's vectorised sort is about ten times faster than torch's on a CPU.
    return torch.from_numpy(np.sort(rows.numpy(), axis=-2))


def lowest(scores: Tensor, count: int) -> Tensor:
    """The indices of the lowest scores, lowest first. A tie goes to the earlier row."""
    return scores.argsort(dim=-1, stable=True)[..., :count]
