"""Credentials: from the settings, or else generated and stored. A server reads them anew for each request."""

from contextlib import suppress
from hmac import compare_digest
from pathlib import Path
from secrets import token_hex
from typing import Literal, get_args

from filelock import FileLock
from pydantic import SecretStr

from recommender.errors import DamagedError
from recommender.settings import Settings
from recommender.store.files import make_private_folder, write_atomically

Name = Literal["admin_token", "worker_token", "metrics_token", "webhook_secret", "inception_password", "session_key"]
"""The tokens in recommender URLs are in `project_urls`."""

SECRETS = "secrets"
_CONFIGURED = "server-credentials"


def secret(settings: Settings, name: Name) -> str:
    if configured := getattr(settings, name, None):
        return configured.get_secret_value() if isinstance(configured, SecretStr) else str(configured)
    if stored := read_secret(path := secret_path(settings, name)):
        return stored
    make_private_folder(path.parent)
    with FileLock(path.with_name(".lock"), mode=0o600):
        return read_secret(path) or generate_secret(settings, name)


def generate_missing(settings: Settings) -> None:
    """Ahead of their first use, when the disk may be full."""
    for name in get_args(Name):
        if name != "inception_password":
            secret(settings, name)


def generate_secret(settings: Settings, name: Name) -> str:
    """Replaces any stored one."""
    with write_atomically(secret_path(settings, name)) as file:
        file.write((generated := token_hex(16)).encode())
    return generated


def is_bearer_of(settings: Settings, name: Name, authorization: str) -> bool:
    return compare_digest(authorization.encode(), f"Bearer {secret(settings, name)}".encode())


def secret_path(settings: Settings, name: Name) -> Path:
    # A worker mounts the shared folder, so it holds no credential but the worker's.
    return ((name == "worker_token" and settings.secrets_dir) or settings.data_dir / SECRETS) / name


def note_configured(settings: Settings) -> None:
    """Leaves the names of those in the server's settings, for a command whose shell lacks them."""
    with write_atomically(settings.data_dir / _CONFIGURED) as file:
        file.write(" ".join(name for name in ("token", *get_args(Name)) if getattr(settings, name, None)).encode())


def is_configured_in_server(settings: Settings, name: Name | Literal["token"]) -> bool:
    return (path := settings.data_dir / _CONFIGURED).exists() and name in path.read_text().split()


def read_secret(path: Path) -> str | None:
    with suppress(FileNotFoundError):
        if not (stored := path.read_text("utf-8-sig", "replace").strip()) or "\N{REPLACEMENT CHARACTER}" in stored:
            raise DamagedError(
                f"The credential in {path} is damaged; write it there again, or delete it for a new one."
            )
        return stored
    return None
