"""The state of the training loop on disk, from which a killed run goes on as if nothing had happened."""

import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from recommender.errors import WeltError
from recommender.model.weights import DamagedWeightsError, read_weights, weights_to_bytes
from recommender.store.files import write_atomically

_FIRST_SECONDS, _TIMES_ITS_COST = 10, 40


class LoopState(NamedTuple):
    optimiser: torch.optim.Optimizer
    sampler: np.random.Generator

    @property
    def weights(self) -> list[torch.Tensor]:
        return [weight for group in self.optimiser.param_groups for weight in group["params"]]


class Checkpoint:
    """Saves as often as it can for a fortieth of the time: every few minutes with a base-sized encoder."""

    def __init__(self, path: Path, seconds: float = _FIRST_SECONDS) -> None:
        self.path, self._seconds, self._due = path, seconds, time.monotonic() + seconds

    def save_if_due(self, state: LoopState, steps: int) -> None:
        if (started := time.monotonic()) < self._due:
            return
        tensors = {f"{number}.weight": weight.detach() for number, weight in enumerate(state.weights)}
        for number, moments in state.optimiser.state_dict()["state"].items():
            tensors |= {f"{number}.{name}": moment for name, moment in moments.items()}
        tensors["random"] = torch.get_rng_state()
        if state.weights[0].is_cuda:
            tensors["cuda"] = torch.cuda.get_rng_state()
        with write_atomically(self.path) as file:
            file.write(weights_to_bytes(tensors, steps=steps, sampler=state.sampler.bit_generator.state))
        self._due = time.monotonic() + max(self._seconds, _TIMES_ITS_COST * (time.monotonic() - started))

    @torch.no_grad()
    def restore(self, state: LoopState) -> int:
        """Returns the number of steps that are done."""
        if not self.path.exists():
            return 0
        try:
            stored, notes = read_weights(self.path)
            tensors = {name: tensor.clone() for name, tensor in stored.items()}
            torch.set_rng_state(tensors.pop("random"))
            if (cuda := tensors.pop("cuda", None)) is not None and state.weights[0].is_cuda:
                torch.cuda.set_rng_state(cuda)
            for number, weight in enumerate(state.weights):
                weight.copy_(tensors.pop(f"{number}.weight"))
        except (DamagedWeightsError, KeyError, RuntimeError) as error:
            raise WeltError(f"The checkpoint {self.path} is damaged; delete it to train from the start.") from error
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for name, moment in tensors.items():
            index, _, kind = name.partition(".")
            moments.setdefault(int(index), {})[kind] = moment
        state.optimiser.load_state_dict(state.optimiser.state_dict() | {"state": moments})
        state.sampler.bit_generator.state = json.loads(notes["sampler"])
        return int(notes["steps"])
