"""Layers and tensor operations, made cheap on a processor."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

CPU_HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
_ROWS_ALIKE = 32


class WideLinear(nn.Linear):
    """Multiplies in bfloat16 where the processor can, three times as fast. Takes `(rows, features)`."""

    def forward(self, rows: Tensor) -> Tensor:
        if not (CPU_HAS_BFLOAT16 and rows.is_cpu):
            return super().forward(rows)
        # oneDNN compiles a kernel for each shape, which takes longer than the product.
        padded = pad(rows.bfloat16(), (0, 0, 0, -len(rows) % _ROWS_ALIKE))
        return linear(padded, self.weight.bfloat16())[: len(rows)] + self.bias


class Dropout(nn.Module):
    """Draws one byte for each value. On a processor, `nn.Dropout` would take a third of a training step."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._cut = round(256 * share)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        noise = torch.empty(-(-values.numel() // 8), dtype=torch.long, device=values.device).random_(-(2**63), None)
        kept = noise.view(torch.uint8)[: values.numel()].view(values.shape) >= self._cut
        return values * kept.to(values.dtype).mul_(256 / (256 - self._cut))


def beside(other: Tensor, array: np.ndarray) -> Tensor:
    """On the device of `other`, without waiting for a GPU to finish its work."""
    return torch.from_numpy(array).to(other.device, non_blocking=True)


def at(values: Tensor, indices: Tensor) -> Tensor:
    return values.index_select(0, indices)


def running_sums(values: Tensor) -> Tensor:
    return pad(values.float().cumsum(0), (0, 0, 1, 0))


def mean_over(sums: Tensor, first: Tensor, stop: Tensor) -> Tensor:
    return (at(sums, stop) - at(sums, first)) / (stop - first).clamp(min=1)[:, None]


def maximum_over(values: Tensor, first: Tensor, stop: Tensor) -> Tensor:
    """Over each range, or zeros if it is empty, as the greater of two overlapping runs whose length is a power of 2."""
    lengths = stop - first
    level = lengths.clamp(min=1).float().log2().long()
    tables = [pad(values, (0, 0, 0, 1))]
    for power in range(int(level.max())):
        tables.append(torch.maximum(tables[-1], tables[-1].roll(-(2**power), 0)))
    table, origin = torch.cat(tables), level * len(tables[0])
    greater = torch.maximum(at(table, origin + first), at(table, origin + (stop - 2**level).clamp(min=0)))
    return greater * (lengths > 0)[:, None]
