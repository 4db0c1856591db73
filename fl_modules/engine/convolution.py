"""Convolution and 2×2 max pooling for stacked images `[K, B, H, W, C]`, a kernel for each of the K."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SHIFTS = (slice(1, None), slice(None, -1))


def convolve(x: Tensor, kernels: Tensor, stride: int = 1) -> Tensor:
    """As one batched matrix product of copied patches."""
    patches = _patches(x, kernels.shape[3], kernels.shape[4], stride)
    product = patches.flatten(1, 3) @ kernels.permute(0, 3, 4, 2, 1).flatten(1, 3)
    return product.unflatten(1, patches.shape[1:4])


def _window_kernels(kernels: Tensor) -> Tensor:
    """Kernels for one convolution of stride 2, whose channels are the four positions of a pooling window.

    It does 1.44 times the arithmetic of a 5×5 kernel, but with few channels the time goes to
    empty vector lanes and to copying patches, and this has four times the channels and a
    quarter of the patches.
    """
    padded = F.pad(kernels, (1, 1, 1, 1))
    return torch.cat([padded[..., rows, columns] for columns in _SHIFTS for rows in _SHIFTS], -4)


def convolve_and_pool(x: Tensor, kernels: Tensor) -> Tensor:
    windows = convolve(x, _window_kernels(kernels), stride=2)
    return _larger(_larger(windows.unflatten(-1, (2, -1))).unflatten(-1, (2, -1)))


def pool(x: Tensor) -> Tensor:
    height, width = x.shape[2] // 2, x.shape[3] // 2
    if (2 * height, 2 * width) != x.shape[2:4]:
        x = x[:, :, : 2 * height, : 2 * width]
    columns = _larger(x.unflatten(3, (width, 2)))
    return _larger(columns.flatten(3).unflatten(2, (height, 2))).unflatten(3, (width, -1))


def _patches(x: Tensor, height: int, width: int, stride: int) -> Tensor:
    # Slices rather than `unfold`, whose gradient is a scatter that the compiler cannot fuse.
    span_h, span_w = x.shape[2] - height + 1, x.shape[3] - width + 1
    strips = torch.cat([x[:, :, :, left : left + span_w : stride] for left in range(width)], -1)
    return torch.cat([strips[:, :, top : top + span_h : stride] for top in range(height)], -1)


def _larger(pairs: Tensor) -> Tensor:
    """`[..., 2, m]` to `[..., m]`. A tie sends the gradient to the first, as torch's pooling does."""
    first, second = pairs.unbind(-2)
    return torch.where((second > first) | second.isnan(), second, first)
