"""The log, which holds no credential and no text of a document."""

import logging
import sqlite3
from collections.abc import Iterator
from traceback import format_tb
from typing import Any

from recommender.errors import DamagedError, WeltError

logger = logging.getLogger(__name__)

_QUOTE_NO_DATA = (WeltError, OSError, sqlite3.Error, ImportError, MemoryError)


class PrivateFormatter(logging.Formatter):
    """Leaves out the message of an unforeseen exception, which may quote its input, as a `KeyError` does."""

    def formatException(self, ei: Any) -> str:
        return "\nwhich led to\n".join(
            f"Traceback (most recent call last):\n{''.join(format_tb(error.__traceback__))}{describe(error)}"
            for error in reversed(list(_chain(ei[1])))
        )


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if isinstance(error, _QUOTE_NO_DATA) else type(error).__name__


def is_disk_error(error: BaseException) -> bool:
    """The errors of `requests` are of the kind `OSError` too, but have no number."""
    return isinstance(error, sqlite3.OperationalError) or (isinstance(error, OSError) and error.errno is not None)


def log_failure(what: str, error: BaseException) -> None:
    if is_disk_error(error):
        logger.error("%s failed (%s); check the data folder's disk.", what, error)
    elif isinstance(error, DamagedError):
        logger.error("%s failed. %s", what, error)
    else:
        logger.error("%s failed.", what, exc_info=error)


def start_logging() -> None:
    """Ours from INFO up, and the libraries' from WARNING."""
    handler = logging.StreamHandler()
    handler.setFormatter(PrivateFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    for package in ("recommender", "trainer", "__main__"):
        logging.getLogger(package).setLevel(logging.INFO)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
