"""The point with the least summed distance to the rows."""

from dataclasses import dataclass

from torch import Tensor

from ..context import Context
from ..geometry import central_row, combine, gram
from .base import Reducer
from .registry import DEFENSES

_MOST_STEPS = 1000


@DEFENSES.register("geometric_median")
@dataclass
class GeometricMedian(Reducer):
    """The point with the least summed distance, by Weiszfeld's iteration (Pillutla et al., IEEE TSP 2022).

    It runs until a step moves less than a billionth of the rows' spread, or for 1,000 steps. The
    point is a mix of the rows, so the steps need only their inner products, whatever d is.
    It ignores sizes, as one client with half of the examples would otherwise decide alone.
    """

    def reduce(self, rows: Tensor, context: Context) -> Tensor:
        products = gram(rows, central_row(rows)).cpu()
        squares = products.diagonal()
        # Starts among the nearer half, and off the rows themselves, which the iteration is slow to leave.
        spread = squares.kthvalue(len(rows) // 2 + 1).values
        shares = (squares <= spread).double()
        shares /= shares.sum()
        for _ in range(_MOST_STEPS if spread > 0 else 0):
            towards = products @ shares
            pulls = (squares - 2 * towards + shares @ towards).clamp_(min=1e-14 * spread).rsqrt_()
            step = pulls / pulls.sum() - shares
            shares += step
            if step @ products @ step < 1e-18 * spread:
                break
        return combine(shares.to(rows.device), rows)
