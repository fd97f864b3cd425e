"""The one training loop. Which head it trains, by which loss, and whether the encoder learns too, are arguments."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import cos, inf, pi, sqrt
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_

from recommender.memory import reuse_freed_memory
from recommender.model.encoder.precision import half_for_training
from recommender.model.encoder.pretrained import Encoder, Encodes
from trainer.checkpoint import Checkpoint, LoopState

_BATCHES_SORTED_TOGETHER = 24


class Objective(Protocol):
    """Heads, their examples and their loss."""

    @property
    def heads(self) -> nn.Module: ...

    @property
    def encoder(self) -> Encodes: ...

    @property
    def sizes(self) -> Sequence[int]:
        """Of each example."""

    def loss(self, chosen: Sequence[int], sampler: np.random.Generator) -> Tensor: ...


@dataclass(frozen=True)
class Schedule:
    steps: int
    head_rate: float
    batch_units: int = 0
    batch_examples: int = 0
    """If given, batches have this many examples of about one size, and not `batch_units` in all."""
    encoder_rate: float = 0
    seconds: float = inf
    """If time runs out first, the learning rate follows the clock, so that training still ends cooled down."""
    seed: int = 0
    warm_up: float = 0.1
    cosine: bool = False
    head_decay: float = 0.1
    encoder_decay: float = 0.01
    second_moment: float = 0.98
    corrects_bias: bool = True

    def share_of_peak(self, step: int, progress: float) -> float:
        if progress < self.warm_up:
            share = progress / self.warm_up
        else:
            left = (1 - progress) / (1 - self.warm_up)
            share = (1 - cos(pi * left)) / 2 if self.cosine else left
        if self.corrects_bias:
            return share
        # torch's AdamW always corrects, so the rate undoes it.
        return share * (1 - 0.9 ** (step + 1)) / sqrt(1 - self.second_moment ** (step + 1))


def train(
    objective: Objective,
    schedule: Schedule,
    on_step: Callable[[float], None] = lambda progress: None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Trains the heads in place, and the encoder too unless it is frozen. Goes on from the checkpoint, if any."""
    torch.manual_seed(schedule.seed)
    learners = [(objective.heads, schedule.head_rate, schedule.head_decay)]
    device, half = torch.device("cpu"), None
    if isinstance(encoder := objective.encoder, Encoder):
        learners.append((encoder, schedule.encoder_rate, schedule.encoder_decay))
        device = encoder.transformer.device
        half = half_for_training(device)
        reuse_freed_memory()
    groups = [
        {
            "params": [p for p in module.to(device).train().parameters() if p.requires_grad],
            "peak": rate,
            "weight_decay": decay,
        }
        for module, rate, decay in learners
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, schedule.second_moment), fused=True)
    scaler = torch.amp.GradScaler(enabled=half == torch.float16)
    state = LoopState(optimiser, np.random.default_rng(schedule.seed))
    done = checkpoint.restore(state) if checkpoint else 0

    started = time.monotonic()
    for step, chosen in islice(enumerate(_batches(objective.sizes, schedule)), done, None):
        progress = max((step + 0.5) / schedule.steps, (time.monotonic() - started) / schedule.seconds)
        if progress >= 1:
            break
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * schedule.share_of_peak(step, progress)
        with torch.autocast(device.type, half, enabled=half is not None):
            value = objective.loss(chosen, state.sampler)
        scaler.scale(value).backward()
        scaler.unscale_(optimiser)
        for group in optimiser.param_groups:
            clip_grad_norm_(group["params"], 1.0, foreach=True)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        if checkpoint:
            checkpoint.save_if_due(state, step + 1)
        on_step(progress)
    for module, _, _ in learners:
        module.eval()
    objective.heads.cpu()


def _batches(sizes: Sequence[int], schedule: Schedule) -> Iterator[list[int]]:
    """Goes through the examples again and again, in a new order each time."""
    shuffler = random.Random(schedule.seed)
    batch: list[int] = []
    size, full = 0, min(schedule.batch_units, sum(sizes))
    while True:
        order = shuffler.sample(range(len(sizes)), len(sizes))
        if schedule.batch_examples:
            alike = _alike_in_size(order, sizes, schedule.batch_examples)
            yield from shuffler.sample(alike, len(alike))
            continue
        for example in order:
            batch.append(example)
            size += sizes[example]
            if size >= full:
                yield batch
                batch, size = [], 0


def _alike_in_size(order: list[int], sizes: Sequence[int], count: int) -> list[list[int]]:
    """Padding costs the encoder as much as text does, and would be half of a batch of random sentences."""
    pool = count * _BATCHES_SORTED_TOGETHER
    pools = (sorted(order[start : start + pool], key=sizes.__getitem__) for start in range(0, len(order), pool))
    return [examples[start : start + count] for examples in pools for start in range(0, len(examples), count)]
