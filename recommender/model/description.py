"""The files of a folder from `welt train`, and the one that describes it."""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from recommender.errors import WeltError

RUN, DESCRIPTION, TUNED_ENCODER = "welt-run.json", "welt-model.json", "encoder.safetensors"
OwnHead = Literal["spans.safetensors", "relations.safetensors"]
OWN_HEADS: dict[bool, OwnHead] = {False: "spans.safetensors", True: "relations.safetensors"}
"""By whether they are relational. A published head is in the encoder's file."""

FORMAT = 1


class Description(Struct, frozen=True, kw_only=True):
    """Written last, so a folder that has it is complete."""

    format: int = FORMAT
    encoder: str
    recipe: dict[str, Any]
    documents: int
    seconds: float
    """Spent on training, by the last process that worked on it."""
    device: str
    own_heads: dict[OwnHead, float] = {}
    """Each one's file, and the score under which it stays silent."""

    @property
    def files(self) -> list[str]:
        """Those that prediction needs."""
        return [DESCRIPTION, TUNED_ENCODER, *self.own_heads]

    @classmethod
    def read(cls, folder: Path) -> "Description":
        try:
            description = msgspec.json.decode((folder / DESCRIPTION).read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise WeltError(f"{folder} holds no finished model; run `welt train` with it as --out.") from error
        except msgspec.DecodeError as error:
            raise WeltError(f"{folder / DESCRIPTION} is not a model's description ({error}); train again.") from error
        if description.format > FORMAT:
            raise WeltError(f"{folder} was written by a newer release; upgrade welt-recommender to open it.")
        return description


def is_training_folder(path: Path) -> bool:
    """Whether or not its training has ended."""
    return any((path / name).is_file() for name in (RUN, DESCRIPTION))
