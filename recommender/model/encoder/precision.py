"""The fastest arithmetic that the machine has, as long as it gives an encoder's true vectors."""

import logging
from enum import IntEnum

import torch
from torch import Tensor

from recommender.model.encoder.device import select_device
from recommender.model.encoder.int8 import int8_available, quantise
from recommender.model.encoder.pieces import Window
from recommender.model.encoder.pretrained import Encoder
from recommender.model.heads.layers import CPU_HAS_BFLOAT16

logger = logging.getLogger(__name__)

_LEAST_AGREEMENT = 0.97
"""The mean cosine between a piece's vector and the reference's."""
_SAMPLE = (
    "On 3 March 2019, Dr. Okafor (University of Lagos) reported that 12% of patients given low-dose aspirin developed "
    "ulcers; the BRCA1 gene played no role. Why? Nobody knows! Die Stadt Köln liegt am Rhein. Él llegó ayer a Madrid."
)
_CHECK = "Renal failure followed in two of 14 rats. The court in Nairobi heard the appeal last week."


class Precision(IntEnum):
    FULL = 0
    INT8 = 1
    HALF = 2


def fastest_on(device: torch.device) -> Precision:
    """Goes by the hardware and not by a race, since processes that share a cache must all choose alike."""
    if device.type == "cuda":
        return Precision.HALF
    return Precision.INT8 if int8_available() else Precision.FULL


def get_serving_precision() -> Precision:
    return fastest_on(select_device().device)


def half_for_training(device: torch.device) -> torch.dtype | None:
    """None where the hardware would only emulate it, which is slower than full precision."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if CPU_HAS_BFLOAT16 else None


def run(encoder: Encoder, precision: Precision, windows: list[Window]) -> list[Tensor]:
    with (
        torch.inference_mode(),
        torch.autocast(encoder.transformer.device.type, torch.half, precision == Precision.HALF),
    ):
        return encoder.encode(windows)


def lower(encoder: Encoder, wanted: Precision) -> Precision:
    """Readies the encoder for `wanted`, or leaves it as it is if its vectors would change too much."""
    if wanted == Precision.FULL:
        return wanted
    sample, check = (encoder.cut(text, [(0, len(text))]).windows for text in (_SAMPLE, _CHECK))
    reference = torch.cat(run(encoder, Precision.FULL, check))
    replaced = quantise(encoder, lambda: encoder.encode(sample)) if wanted == Precision.INT8 else {}
    agreement = float(torch.cosine_similarity(torch.cat(run(encoder, wanted, check)), reference).mean())
    if agreement >= _LEAST_AGREEMENT:
        return wanted
    logger.warning(
        "This encoder is too inexact in %s (cosine %.2f), so it runs slower, in full.", wanted.name, agreement
    )
    for name, layer in replaced.items():
        encoder.set_submodule(name, layer)
    return Precision.FULL
