"""Straight lines by least squares, and the law a/t + b as one."""

from math import nan
from typing import NamedTuple

import numpy as np


class Line(NamedTuple):
    slope: float
    intercept: float
    r_squared: float
    """NaN for values that do not vary."""
    rms_residual: float


def fit_line(x: np.ndarray, y: np.ndarray) -> Line:
    """All NaN with fewer than three different x, which leave no residual."""
    if len(np.unique(x)) < 3:
        return Line(nan, nan, nan, nan)
    slope, intercept = np.polyfit(x, y, 1)
    squares = float(np.mean((y - slope * x - intercept) ** 2))
    explained = 1 - squares / float(y.var()) if np.ptp(y) else nan
    return Line(float(slope), float(intercept), explained, squares**0.5)


def fit_inverse(attended: np.ndarray, variance: np.ndarray) -> Line:
    """Proposition 1 of the AG paper: the slope is its a, and the intercept its b."""
    return fit_line(1 / attended, variance)
