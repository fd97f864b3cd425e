"""Eight-bit linear layers for x86 processors, on the oneDNN kernels that torch ships."""

import platform
from collections.abc import Callable

import torch
from torch import Tensor, nn

# Seven-bit weights cannot saturate on processors without VNNI, so every machine computes the same vectors.
_WEIGHT_RANGE = 63


def int8_available() -> bool:
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class Int8Linear(nn.Module):
    """Quantises each input row by itself, so a text's vectors do not depend on what it is batched with.

    A few of a transformer's channels are far larger than the rest, and would take up the whole range. Inputs are
    therefore centred and scaled by channel, going by `sample`, and the weights and bias make up for it.
    """

    def __init__(self, linear: nn.Linear, sample: Tensor) -> None:
        super().__init__()
        centre = sample.mean(0)
        spread = (sample - centre).abs().amax(0)
        spread = spread.clamp(min=max(float(spread.median()), 1e-3)).sqrt()
        self._scale, self._shift = 1 / spread, -centre / spread
        self._bias = linear(centre)
        weight = linear.weight * spread
        self._step = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_RANGE
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._weight = torch.ops.onednn.qlinear_prepack((weight / self._step[:, None]).round().to(torch.int8), None)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = torch.addcmul(self._shift, inputs, self._scale)
        step = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_(min=1e-12) / 127
        quantised = torch.from_numpy(rows.div_(step).add_(128.5).numpy().astype("uint8"))  # torch is 6 times slower.
        product = torch.ops.onednn.qlinear_pointwise(
            quantised, 1.0, 128, self._weight, self._step, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, product, step, out=product)


@torch.no_grad()
def quantise(model: nn.Module, run_sample: Callable[[], object]) -> dict[str, nn.Linear]:
    """Replaces, in place, every linear layer that `run_sample` passes through. Returns those, by name."""
    samples: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        samples[layer] = inputs[0].flatten(end_dim=-2)

    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    hooks = [layer.register_forward_pre_hook(record) for layer in layers.values()]
    run_sample()
    for hook in hooks:
        hook.remove()
    replaced = {name: layer for name, layer in layers.items() if layer in samples}
    for name, layer in replaced.items():
        model.set_submodule(name, Int8Linear(layer, samples[layer]))
    return replaced
