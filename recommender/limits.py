"""Bounds on input, far above what real projects bring. `docs/operations.md` lists them."""

from recommender.errors import WeltError

TEXT_CHARACTERS = 4_000_000
"""The length of one document's text. War and Peace has 3.2 million characters."""
TEXT_TOKENS = 1_000_000
"""Tokens, or sentences, in one text. Memory grows with their count, which can be as high as the character count."""
XML_DEPTH = 32
"""UIMA's own files are at most eight elements deep."""
XML_NODES = 5_000_000
"""Tags and attributes in one document. Each takes up to 270 bytes once parsed. INCEpTION writes six for a token."""
XML_BYTES = 100 * 2**20
"""One XML document, and the body of a `/predict`. INCEpTION writes about 100 bytes for a token."""
TYPE_SYSTEM_BYTES = 4 * 2**20
"""In a request. INCEpTION's built-in layers take about 150 kB, and the last few type systems stay cached."""
TRAIN_DOCUMENTS = 200_000
TRAIN_TOKENS = 2_000_000
"""In the changed documents of one `/train`. Tokens that are annotated in the XMI are bounded by its size instead."""
REQUEST_MEMORY_BYTES = 2 * 2**30
"""What all concurrent requests may reserve. With an encoder and the caches, the server then stays under 4 GB."""
SOCKET_TIMEOUT_SECONDS = 20
"""How long a client may stall while it sends a request or reads a reply."""
MIN_UPLOAD_BYTES_PER_SECOND = 10_000
LABELS_IN_A_DOCUMENT = 20_000
LABELS_IN_A_TASK = 100_000
"""Each concept is a label, and a large linked corpus has some tens of thousands."""
TASKS = 10_000


def check_text_length(text: str) -> None:
    """Call this before `text` is tokenized."""
    if len(text) > TEXT_CHARACTERS:
        raise WeltError(
            f"The text has {len(text):,} characters, over the limit of {TEXT_CHARACTERS:,}; "
            "split it into several documents."
        )


def check_token_count(token_count: int) -> None:
    if token_count > TEXT_TOKENS:
        raise WeltError(f"The text is over the limit of {TEXT_TOKENS:,} tokens; split it into several documents.")
