"""Convolution, bias and 2×2 max pooling of stacked images `[K, B, H, W, C]` in one Triton kernel.

Patches are gathered straight into the matrix product, so neither they nor the unpooled result ever
reach memory. Nothing uses atomics, so the same call gives the same bits.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE, _TAPS = 64, 32
_PROGRAMS = 2048  # enough to fill a large GPU
_MOST_CHANNELS = 128
# Triton's default of three keeps copies of the tiles in shared memory, of which the smallest cards have only 64 KB.
_LAUNCH = {"num_stages": 1}


def takes(filters: torch.Size, dtype: torch.dtype) -> bool:
    """The kernels sum in fp32, and hold all of a pixel's outputs at once."""
    return dtype != torch.float64 and filters[0] <= _MOST_CHANNELS


@triton.jit
def _corners(
    window: tl.tensor, H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, KH: tl.constexpr, KW: tl.constexpr
) -> tl.tensor:
    """Where in a model's images each pooling window's first patch starts."""
    rows, columns = (H - KH + 1) // 2, (W - KW + 1) // 2
    return ((window // (rows * columns) * H + window // columns % rows * 2) * W + window % columns * 2) * C


@triton.jit
def _forward(
    x: tl.tensor, kernels: tl.tensor, biases: tl.tensor, pooled: tl.tensor, winners: tl.tensor,
    images: tl.int32, windows: tl.int32,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, KH: tl.constexpr, KW: tl.constexpr, OUT: tl.constexpr,
    WIDE: tl.constexpr, TILE: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    model, window = tl.program_id(1).to(tl.int64), tl.program_id(0) * TILE + tl.arange(0, TILE)
    output = tl.arange(0, WIDE)
    x += model * images * H * W * C + _corners(window, H, W, C, KH, KW)[:, None]
    kernels += model * KH * KW * C * OUT + output[None, :]
    best, winner = tl.zeros((TILE, WIDE), tl.float32), tl.zeros((TILE, WIDE), tl.int32)
    for corner in tl.static_range(4):
        total = tl.zeros((TILE, WIDE), tl.float32)
        for first in range(0, KH * KW * C, TAPS):
            tap = first + tl.arange(0, TAPS)
            real = tap < KH * KW * C
            at = (tap // (KW * C) + corner // 2) * W * C + tap % (KW * C) + corner % 2 * C
            patches = tl.load(x + at[None, :], (window < windows)[:, None] & real[None, :], other=0)
            weights = tl.load(kernels + tap[:, None] * OUT, real[:, None] & (output < OUT)[None, :], other=0)
            total = tl.dot(patches, weights, total, input_precision="ieee")
        wins = (total > best) | (total != total) | (corner == 0)
        best, winner = tl.where(wins, total, best), tl.where(wins, corner, winner)
    best += tl.load(biases + model * OUT + output, output < OUT)[None, :]
    place = (model * windows + window[:, None]) * OUT + output[None, :]
    inside = (window < windows)[:, None] & (output < OUT)[None, :]
    tl.store(pooled + place, best, inside)
    tl.store(winners + place, winner, inside)


@triton.jit
def _to_kernels(
    x: tl.tensor, gradient: tl.tensor, winners: tl.tensor, sums: tl.tensor, images: tl.int32, windows: tl.int32,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, KH: tl.constexpr, KW: tl.constexpr, OUT: tl.constexpr,
    WIDE: tl.constexpr, TILE: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """Each program sums some taps over its share of the windows."""
    model, share, shares = tl.program_id(1).to(tl.int64), tl.program_id(2), tl.num_programs(2)
    tap, output = tl.program_id(0) * TAPS + tl.arange(0, TAPS), tl.arange(0, WIDE)
    real = tap < KH * KW * C
    x += model * images * H * W * C + (tap // (KW * C) * W * C + tap % (KW * C))[:, None]
    total = tl.zeros((TAPS, WIDE), tl.float32)
    for first in range(share * TILE, windows, shares * TILE):
        window = first + tl.arange(0, TILE)
        place = (model * windows + window[:, None]) * OUT + output[None, :]
        inside = (window < windows)[:, None] & (output < OUT)[None, :]
        values, winner = tl.load(gradient + place, inside, other=0), tl.load(winners + place, inside, other=0)
        for corner in tl.static_range(4):
            at = _corners(window, H, W, C, KH, KW) + (corner // 2 * W + corner % 2) * C
            patches = tl.load(x + at[None, :], real[:, None] & (window < windows)[None, :], other=0)
            total = tl.dot(
                patches, tl.where(winner == corner, values, 0).to(values.dtype), total, input_precision="ieee"
            )
    place = ((model * shares + share) * KH * KW * C + tap[:, None]) * OUT + output[None, :]
    tl.store(sums + place, total, real[:, None] & (output < OUT)[None, :])


@triton.jit
def _to_images(
    kernels: tl.tensor, gradient: tl.tensor, winners: tl.tensor, result: tl.tensor, images: tl.int32, windows: tl.int32,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, KH: tl.constexpr, KW: tl.constexpr, OUT: tl.constexpr,
    WIDE: tl.constexpr, TILE: tl.constexpr, DEEP: tl.constexpr,
) -> None:  # fmt: skip
    """Each pixel collects from the patches that hold it and that won their window."""
    model, pixel = tl.program_id(1).to(tl.int64), tl.program_id(0) * TILE + tl.arange(0, TILE)
    output, channel = tl.arange(0, WIDE), tl.program_id(2) * DEEP + tl.arange(0, DEEP)
    rows, columns, real = (H - KH + 1) // 2, (W - KW + 1) // 2, pixel < images * H * W
    total = tl.zeros((TILE, DEEP), tl.float32)
    for tap in range(KH * KW):
        top, left = pixel // W % H - tap // KW, pixel % W - tap % KW
        used = real & (top >= 0) & (top < 2 * rows) & (left >= 0) & (left < 2 * columns)
        window = (pixel // (H * W) * rows + top // 2) * columns + left // 2
        place = (model * windows + window[:, None]) * OUT + output[None, :]
        inside = used[:, None] & (output < OUT)[None, :]
        won = inside & (tl.load(winners + place, inside, other=0) == (top % 2 * 2 + left % 2)[:, None])
        at = ((model * KH * KW + tap) * C + channel[None, :]) * OUT + output[:, None]
        weights = tl.load(kernels + at, (output < OUT)[:, None] & (channel < C)[None, :], other=0)
        total = tl.dot(tl.load(gradient + place, won, other=0), weights, total, input_precision="ieee")
    place = (model * images * H * W + pixel[:, None]) * C + channel[None, :]
    tl.store(result + place, total, real[:, None] & (channel < C)[None, :])


def _pooled_shape(x: Tensor, kernels: Tensor) -> tuple[int, ...]:
    sides = [(side - reach + 1) // 2 for side, reach in zip(x.shape[2:4], kernels.shape[3:], strict=True)]
    return (*x.shape[:2], *sides, kernels.shape[1])


def _block(size: int) -> int:
    return max(16, triton.next_power_of_2(size))


def _sizes(x: Tensor, kernels: Tensor) -> tuple[int, ...]:
    """What every kernel takes after its pointers."""
    _, images, rows, columns, outputs = _pooled_shape(x, kernels)
    return (images, images * rows * columns, *x.shape[2:], *kernels.shape[3:], outputs, _block(outputs), _TILE)


def _by_tap(kernels: Tensor) -> Tensor:
    return kernels.permute(0, 3, 4, 2, 1).contiguous()


# As custom operators, so that `torch.compile` fuses what is around them and leaves them alone.
@torch.library.custom_op("byzlab::convolve_and_pool", mutates_args=())
def convolve_and_pool(x: Tensor, kernels: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
    """The pooled images, and which corner won each window."""
    pooled, winners = _results(x, kernels, biases)
    sizes = _sizes(x, kernels)
    grid = (triton.cdiv(sizes[1], _TILE), len(x))
    _forward[grid](x.contiguous(), _by_tap(kernels), biases.contiguous(), pooled, winners, *sizes, _TAPS, **_LAUNCH)
    return pooled, winners


@torch.library.custom_op("byzlab::kernel_gradient", mutates_args=())
def _kernel_gradient(x: Tensor, kernels: Tensor, gradient: Tensor, winners: Tensor) -> Tensor:
    sizes, blocks = _sizes(x, kernels), triton.cdiv(kernels[0, 0].numel(), _TAPS)
    shares = min(triton.cdiv(sizes[1], _TILE), triton.cdiv(_PROGRAMS, blocks * len(x)))
    sums = x.new_empty((len(x), shares, *kernels.shape[3:], x.shape[4], kernels.shape[1]), dtype=torch.float32)
    _to_kernels[blocks, len(x), shares](x.contiguous(), gradient.contiguous(), winners, sums, *sizes, _TAPS, **_LAUNCH)
    return kernels.new_empty(kernels.shape).copy_(sums.sum(1).permute(0, 4, 3, 1, 2))


@torch.library.custom_op("byzlab::image_gradient", mutates_args=())
def _image_gradient(x: Tensor, kernels: Tensor, gradient: Tensor, winners: Tensor) -> Tensor:
    result, deep = x.new_empty(x.shape), min(_block(x.shape[4]), _TAPS)
    grid = (triton.cdiv(x[0, ..., 0].numel(), _TILE), len(x), triton.cdiv(x.shape[4], deep))
    _to_images[grid](_by_tap(kernels), gradient.contiguous(), winners, result, *_sizes(x, kernels), deep, **_LAUNCH)
    return result


def _results(x: Tensor, kernels: Tensor, biases: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(shape := _pooled_shape(x, kernels)), x.new_empty(shape, dtype=torch.int8)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
    x, kernels, winners = ctx.saved_tensors
    to_x = _image_gradient(x, kernels, gradient, winners) if ctx.needs_input_grad[0] else None
    return to_x, _kernel_gradient(x, kernels, gradient, winners), gradient.sum((1, 2, 3))


convolve_and_pool.register_fake(_results)
convolve_and_pool.register_autograd(_backward, setup_context=_save)
_kernel_gradient.register_fake(lambda x, kernels, *_: kernels.new_empty(kernels.shape))
_image_gradient.register_fake(lambda x, *_: x.new_empty(x.shape))
