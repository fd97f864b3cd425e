"""Generated recommender URLs, and the project that each belongs to.

They are stored with the other credentials and not in the database, so a revocation outlasts a restore, even one that
replaces a corrupt database. A revoked URL keeps its record for that reason.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from hmac import compare_digest
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple, Self

import msgspec
from filelock import BaseFileLock, FileLock
from msgspec import Struct, field

from recommender.errors import DamagedError, WeltError
from recommender.settings import Settings
from recommender.store.files import make_private_folder, write_atomically
from recommender.store.secrets import SECRETS, read_secret
from recommender.store.store import DATABASE
from recommender.tasks import instance_of

_URLS_FILE, _LEGACY_TOKEN_FILE = f"{SECRETS}/urls.json", f"{SECRETS}/token"


class Project(NamedTuple):
    instance: str
    """The endpoint suffix. Project ids are unique only within one INCEpTION instance."""
    id: int

    @classmethod
    def from_endpoint(cls, endpoint: str, project_id: int) -> Self:
        return cls(instance_of(endpoint), project_id)

    def __str__(self) -> str:
        return f"project {self.id}" + (f" (suffix {self.instance})" if self.instance else "")


class ProjectUrl(Struct):
    token: str = field(default_factory=lambda: token_hex(16))
    projects: list[Project] = []
    """Empty until a project claims the URL. Only a legacy token, or its rotated successor, has more than one."""
    created_at: float = field(default_factory=time.time)
    is_default: bool = False
    """Whether it is the URL of the start-up message and of `welt token`, which `WELT_TOKEN` overrides."""
    is_legacy: bool = False
    """Whether it was migrated from `secrets/token`, the server-wide token that earlier releases generated."""
    is_revoked: bool = False

    @property
    def id(self) -> str:
        """Identifies the URL in lists and logs, without disclosing its token."""
        return sha256(self.token.encode()).hexdigest()[:8]

    def describe_projects(self) -> str:
        return ", ".join(map(str, self.projects)) or "no project yet"


class ProjectUrls:
    """Reads the file on each call, so a command's change applies to the running server at once."""

    def __init__(self, settings: Settings) -> None:
        self._directory, self._server_token = settings.data_dir, settings.token

    def list_active(self) -> list[ProjectUrl]:
        return self._filter_active(self._load())

    def find(self, token: str) -> ProjectUrl | None:
        return _find_by_token(self.list_active(), token)

    def is_server_wide(self, token: str) -> bool:
        return self._server_token is not None and compare_digest(token.encode(), self._server_token.encode())

    def claim(self, token: str, project: Project) -> bool:
        """Returns whether `token` opens `project`, after binding an unclaimed URL to it.

        A project that has an active URL cannot claim another, or every unclaimed URL would open every project.
        """
        if self.is_server_wide(token):
            return True
        if (url := self.find(token)) is None or url.projects:
            return url is not None and project in url.projects
        with self._edit() as urls:
            active_urls = self._filter_active(urls)
            url = _find_by_token(active_urls, token)
            if url and not url.projects and not any(project in other.projects for other in active_urls):
                url.projects = [project]
        return url is not None and project in url.projects

    def create(self, project: Project | None = None) -> ProjectUrl:
        with self._edit() as urls:
            urls.append(url := ProjectUrl(projects=[project] if project else []))
        return url

    @contextmanager
    def create_provisional_token(self) -> Iterator[str]:
        """Yields the token of a new URL, which is revoked if the block raises."""
        url = self.create()
        try:
            yield url.token
        except BaseException:
            self.revoke(url.id)
            raise

    def assign(self, token: str, project: Project) -> None:
        """The admin's form of `claim`: it binds an unclaimed URL even if `project` has another."""
        with self._edit() as urls:
            if (url := _find_by_token(urls, token)) and not url.projects:
                url.projects = [project]

    def revoke(self, url_id: str) -> ProjectUrl:
        with self._edit() as urls:
            url = next((url for url in urls if url.id == url_id and not url.is_revoked), None)
            if url is None:
                raise WeltError("No active URL has this id; `welt url --list` shows the ids.")
            url.is_revoked = True
        return url

    def get_default(self) -> ProjectUrl | None:
        """Generates it on first use. None if it was revoked, or if `WELT_TOKEN` overrides it."""
        if not any(url.is_default for url in self._load()) and not self._server_token:
            with self._edit() as urls:
                if not any(url.is_default for url in urls):
                    urls.append(ProjectUrl(is_default=True))
        return _find_default(self.list_active())

    def rotate_default(self) -> ProjectUrl:
        """Revokes the default URL, and returns a new one for the same projects."""
        with self._edit() as urls:
            if previous := _find_default(self._filter_active(urls)):
                previous.is_revoked = True
            urls.append(url := ProjectUrl(projects=previous.projects if previous else [], is_default=True))
        return url

    def back_up(self, backup_directory: Path) -> None:
        if urls := self._load():
            _write_urls(backup_directory, urls)

    def restore(self, backup_directory: Path, *, is_same_server: bool) -> None:
        """Adds the URLs of an unpacked backup. Later claims and revocations stay in effect. Idempotent.

        Another server's project ids may name other projects, so its backup revokes the claimed URLs that it lacks.
        Call it while each database is still in its own directory: a legacy token's projects are read from there.
        """
        restored_urls = _read_urls(backup_directory)
        restored_urls += _read_legacy_urls(backup_directory, restored_urls)
        with self._lock():
            try:
                urls = _read_urls(self._directory)
                with suppress(sqlite3.DatabaseError):  # The restore may be replacing a corrupt database.
                    urls += _read_legacy_urls(self._directory, urls)
            except DamagedError:
                urls = []
                (self._directory / _LEGACY_TOKEN_FILE).unlink(missing_ok=True)
            if not is_same_server:
                for url in urls:
                    url.is_revoked |= bool(url.projects) and not _find_by_token(restored_urls, url.token)
            for restored_url in restored_urls:
                _merge_url(urls, restored_url, is_same_server=is_same_server)
            _write_urls(self._directory, urls)

    def _filter_active(self, urls: list[ProjectUrl]) -> list[ProjectUrl]:
        return [url for url in urls if not url.is_revoked and not (url.is_default and self._server_token)]

    def _load(self) -> list[ProjectUrl]:
        urls = _read_urls(self._directory)
        if _read_legacy_urls(self._directory, urls):
            with self._edit() as urls:  # Stores the migrated token, so that it gains no later project.
                pass
        return urls

    @contextmanager
    def _edit(self) -> Iterator[list[ProjectUrl]]:
        with self._lock():
            urls = _read_urls(self._directory)
            urls += _read_legacy_urls(self._directory, urls)
            yield urls
            _write_urls(self._directory, urls)

    def _lock(self) -> BaseFileLock:
        make_private_folder(self._directory / SECRETS)
        return FileLock(self._directory / SECRETS / ".urls.lock", mode=0o600)


def _find_by_token(urls: list[ProjectUrl], token: str) -> ProjectUrl | None:
    return next((url for url in urls if compare_digest(url.token.encode(), token.encode())), None)


def _find_default(urls: list[ProjectUrl]) -> ProjectUrl | None:
    """After a restore into a new data directory there are two, and the restored one is last."""
    return next((url for url in reversed(urls) if url.is_default), None)


def _merge_url(urls: list[ProjectUrl], added: ProjectUrl, *, is_same_server: bool) -> None:
    if existing := _find_by_token(urls, added.token):
        existing.projects = existing.projects or added.projects
        existing.is_revoked |= added.is_revoked
        return
    # Earlier releases kept no record of rotations. A legacy token was rotated if another one serves its projects.
    if added.is_legacy and is_same_server:
        added.is_revoked |= any(url.is_legacy and set(url.projects) & set(added.projects) for url in urls)
    urls.append(added)


def _read_urls(directory: Path) -> list[ProjectUrl]:
    path = directory / _URLS_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[ProjectUrl])
    except FileNotFoundError:
        return []
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise DamagedError(
            f"The list of URLs in {path} is damaged; bring back a backup with `welt restore`, or delete the file and "
            "give each project a new URL with `welt url`."
        ) from None


def _write_urls(directory: Path, urls: list[ProjectUrl]) -> None:
    with write_atomically(directory / _URLS_FILE) as file:
        file.write(msgspec.json.encode(urls))
    if any(url.is_legacy and url.is_revoked for url in urls):  # It must not be migrated again if the list is deleted.
        (directory / _LEGACY_TOKEN_FILE).unlink(missing_ok=True)


def _read_legacy_urls(directory: Path, urls: list[ProjectUrl]) -> list[ProjectUrl]:
    """The token in `secrets/token` with the projects that have tasks, unless `urls` shows that it was migrated."""
    if any(url.is_legacy for url in urls) or not (token := read_secret(directory / _LEGACY_TOKEN_FILE)):
        return []
    projects = set()
    if (directory / DATABASE).exists():
        with closing(sqlite3.connect(directory / DATABASE)) as database:
            projects = {Project.from_endpoint(*row) for row in database.execute("SELECT endpoint, project FROM tasks")}
    return [ProjectUrl(token, sorted(projects), is_default=True, is_legacy=True)]
