"""What `welt forget` has erased, so that a restore can erase it from an older backup too.

It is a file, because a restore must read it even when the database is corrupt.
"""

from hashlib import blake2b
from pathlib import Path
from secrets import token_hex

import msgspec
from msgspec import Struct, field

from recommender.errors import DamagedError
from recommender.store.files import write_atomically

ERASURE_LOG = "erasures.json"


class ErasureRecord(Struct, frozen=True, kw_only=True):
    """Selects an annotator, some documents, or else a project. Names and texts appear only as digests."""

    id: str = field(default_factory=lambda: token_hex(16))
    instance: str | None
    """The endpoint suffix. None selects every instance, as a `project` of None selects every project."""
    project: int | None
    annotator_digest: str | None = None
    document_digests: frozenset[str] | None = None
    """Of the documents' ids, names and texts."""
    even_if_absent: bool = False

    def compute_digest(self, kind: str, value: str) -> str:
        """Salted with `id`, so equal values in two records cannot be linked."""
        data = f"{kind}:{value}".encode(errors="surrogatepass")
        return blake2b(data, key=self.id.encode(), digest_size=16).hexdigest()

    def selects_annotator(self, annotator: str) -> bool:
        return self.compute_digest("annotator", annotator) == self.annotator_digest

    def selects_document(self, kind: str, value: str) -> bool:
        return self.compute_digest(kind, value) in (self.document_digests or ())


def read_erasure_log(directory: Path) -> list[ErasureRecord]:
    try:
        return msgspec.json.decode((path := directory / ERASURE_LOG).read_bytes(), type=list[ErasureRecord])
    except FileNotFoundError:
        return []
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise DamagedError(
            f"The log of erasures in {path} is damaged; delete it, and repeat each `welt forget` after restoring any "
            "earlier backup."
        ) from None


def append_to_erasure_log(directory: Path, records: list[ErasureRecord]) -> None:
    content = msgspec.json.encode(read_erasure_log(directory) + records, order="deterministic")
    with write_atomically(directory / ERASURE_LOG) as file:
        file.write(content)
