"""How the blocks of a KV pool lie in memory.

A layer reads the same part of every block. With blocks a multiple of 80 KiB apart, as in models of
30, 40 or 80 layers, an H100 delivers those parts up to a fifth more slowly. A gap mends that.
Engines map each other's pools, so this layout is a part of the hand-over protocol.
"""

import math
from collections.abc import Sequence

import torch

_SLOW_STRIDE = 80 * 2**10
_GAP = 4 * 2**10


def block_stride(block_shape: Sequence[int], dtype: torch.dtype) -> int:
    """The bytes from the start of one block to that of the next."""
    size = math.prod(block_shape) * dtype.itemsize
    return size + _GAP if size % _SLOW_STRIDE == 0 else size


def as_pool(memory: torch.Tensor, block_shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Views a whole number of strides of bytes as `[blocks, *block_shape]`."""
    blocks = memory.view(-1, block_stride(block_shape, dtype)).view(dtype)
    return blocks[:, : math.prod(block_shape)].view(-1, *block_shape)


def empty_pool(
    shape: Sequence[int], dtype: torch.dtype, device: str | torch.device
) -> torch.Tensor:
    """Left as it comes: kernels ignore unwritten entries, and host pages stay untouched."""
    size = shape[0] * block_stride(shape[1:], dtype)
    return as_pool(torch.empty(size, dtype=torch.uint8, device=device), shape[1:], dtype)
