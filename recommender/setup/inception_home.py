"""Settings that join a new INCEpTION and this server, with generated credentials."""

import json
from pathlib import Path
from secrets import token_hex

import bcrypt

from recommender.addresses import public_url
from recommender.errors import WeltError
from recommender.settings import Settings
from recommender.store.files import write_atomically
from recommender.store.secrets import read_secret, secret

ADMIN = "admin"
_BCRYPT_BYTES = 72
_DATABASE_USER = "inception"


def write_properties(settings: Settings, home: Path, database_url: str | None = None) -> bool:
    """Returns False if INCEpTION has settings already: they may have been edited, and its admin exists by now."""
    path = home / "settings.properties"
    database_properties = _prepare_database(home, database_url) if database_url else {}
    if path.exists():
        return False
    password = secret(settings, "inception_password").encode()
    if len(password) > _BCRYPT_BYTES:
        raise WeltError(f"INCEpTION takes passwords of up to {_BCRYPT_BYTES} bytes; shorten WELT_INCEPTION_PASSWORD.")
    properties = {
        "security.default-admin-username": settings.inception_user or ADMIN,
        # Spring's own cost. The hash is checked on every call to the remote API.
        "security.default-admin-password": "{bcrypt}" + bcrypt.hashpw(password, bcrypt.gensalt(10, b"2a")).decode(),
        "security.default-admin-remote-access": "true",
        "remote-api.enabled": "true",
        "telemetry.auto-respond": "REJECT",
    }
    with write_atomically(path) as file:
        file.write((_lines(properties | database_properties) + webhook_properties(settings)).encode())
    return True


def has_embedded_database(home: Path) -> bool:
    return (home / "db").exists()


def _prepare_database(home: Path, jdbc_url: str) -> dict[str, str]:
    """Generate any missing password of MariaDB, and return the properties that make INCEpTION use it.

    The passwords are in `home`, so that a backup of it agrees with its own `settings.properties`.
    """
    password = _get_or_create_password(home / "mariadb/password")
    _get_or_create_password(home / "mariadb/root-password")
    if has_embedded_database(home):  # INCEpTION cannot convert it, and would start with no users and no projects.
        return {}
    return {"database.url": jdbc_url, "database.username": _DATABASE_USER, "database.password": password}


def _get_or_create_password(path: Path) -> str:
    if not (password := read_secret(path)):
        with write_atomically(path) as file:
            file.write((password := token_hex(16)).encode())
    return password


def webhook_properties(settings: Settings) -> str:
    return _lines(
        {
            "webhooks.globalHooks[0].url": f"{public_url(settings)}/webhook",
            "webhooks.globalHooks[0].secret": secret(settings, "webhook_secret"),
            "webhooks.globalHooks[0].topics[0]": "DOCUMENT_STATE",
            "webhooks.globalHooks[0].topics[1]": "ANNOTATION_STATE",
            "webhooks.retry-count": "3",
        }
    )


def write_connection(settings: Settings, env_file: Path) -> None:
    """The server's side of it, for `WELT_ENV_FILE`."""
    connection = {
        "WELT_PUBLIC_URL": public_url(settings),
        "WELT_INCEPTION_URL": str(settings.inception_url),
        "WELT_INCEPTION_USER": settings.inception_user or ADMIN,
        "WELT_INCEPTION_PASSWORD": secret(settings, "inception_password"),
    }
    with write_atomically(env_file) as file:
        file.writelines(f"{name}={json.dumps(v, ensure_ascii=False)}\n".encode() for name, v in connection.items())


def _lines(properties: dict[str, str]) -> str:
    return "".join(f"{name}={_escape(value)}\n" for name, value in properties.items())


def _escape(value: str) -> str:
    """Java reads a properties file as Latin-1, with backslash escapes for UTF-16 units."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 < unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units)
