"""Files of tensors with JSON notes. A checksum covers both, since safetensors takes any bytes for numbers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from xxhash import xxh3_64

from recommender.errors import DamagedError, WeltError

_CHECKSUM = "checksum"


class DamagedWeightsError(DamagedError):
    """The file is of no use to anyone, and may be deleted."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"The model file {path} is damaged.")


def weights_to_bytes(tensors: Mapping[str, Tensor], **notes: object) -> bytes:
    on_host = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    written = {name: msgspec.json.encode(note).decode() for name, note in notes.items()}
    return save(on_host, written | {_CHECKSUM: _checksum(on_host, written)})


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, and the notes as JSON. A file need not have a checksum."""
    try:
        with as_damage(path, SafetensorError), safe_open(path, "pt") as file:
            notes = dict(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:  # safetensors reports every failure to open as a missing file.
        raise WeltError(f"The model file {path} cannot be opened; check that it exists, and its owner.") from error
    if notes.pop(_CHECKSUM, None) not in (None, _checksum(tensors, notes)):
        raise DamagedWeightsError(path)
    return tensors, notes


@contextmanager
def as_damage(path: Path, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise DamagedWeightsError(path) from error


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    digest = xxh3_64(msgspec.json.encode(notes, order="sorted"))
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
