"""The file of a fine-tuned encoder: its changed weights, its reading, and any published head that trained it."""

from pathlib import Path

import msgspec

from recommender.errors import WeltError
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.precision import Precision
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.reading import Reading
from recommender.model.published.card import PublishedCard
from recommender.model.published.model import PublishedModel
from recommender.model.weights import as_damage, read_weights, weights_to_bytes
from recommender.store.cache import BlobCache

_HEAD = "published."


def tuned_to_bytes(encoder: Encoder | FrozenEncoder, published: PublishedModel | None) -> bytes:
    weights = encoder.tuned_weights() if isinstance(encoder, Encoder) else {}
    if published:
        weights |= {_HEAD + name: weight for name, weight in published.head.state_dict().items()}
    return weights_to_bytes(
        weights,
        reading=encoder.reading,
        published=published and published.card,
        revision=encoder.revision,
        infer_casing=encoder.infer_casing,
    )


def load_tuned(
    name: str, path: Path | None, reading: Reading | None = None, *, revision: str | None = None
) -> tuple[Encoder, PublishedModel | None]:
    """The pretrained encoder `name`, with the changes in the file if there is one.

    `reading` overrides the file's. The file's revision of the pretrained encoder overrides `revision`.
    """
    if path is None:
        return Encoder(name, reading, revision=revision), None
    stored, notes = read_weights(path)
    weights = {key: weight.float() for key, weight in stored.items()}
    with as_damage(path, msgspec.DecodeError):
        reading = reading or msgspec.json.decode(notes.get("reading", "{}"), type=Reading)
        card = msgspec.json.decode(notes.get("published", "null"), type=PublishedCard | None)
        revision = msgspec.json.decode(notes.get("revision", "null"), type=str | None) or revision
        # A file without this note was trained on the tokenizer's default casing.
        infer_casing = msgspec.json.decode(notes.get("infer_casing", "false"), type=bool)
    encoder = Encoder(name, reading, revision=revision, infer_casing=infer_casing)
    published = PublishedModel(card) if card else None
    try:
        encoder.transformer.load_state_dict(weights, strict=False, assign=True)
        if published:
            published.head.load_state_dict({n[len(_HEAD) :]: w for n, w in weights.items() if n.startswith(_HEAD)})
    except RuntimeError as error:
        raise WeltError(
            f"{path} was fine-tuned from another {name}; put that back, or give the file up, as "
            "`welt models rollback 0` does for a task."
        ) from error
    return encoder, published


def load_frozen(
    name: str, path: Path | None, cache: BlobCache, *, revision: str | None = None, precision: Precision | None = None
) -> FrozenEncoder:
    encoder, published = load_tuned(name, path, revision=revision)
    return FrozenEncoder(encoder, cache, published, precision)
