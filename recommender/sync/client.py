"""INCEpTION's remote API.

pycaprio, its maintainers' client, has no request timeout and sleeps after every call, so this uses plain requests.
"""

from io import BytesIO
from ipaddress import ip_address
from typing import IO, Any, Generic, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import requests
from msgspec import Struct
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from recommender.errors import WeltError
from recommender.jobs import NO_PROXY
from recommender.settings import Settings

_API = "/api/aero/v1"
_CONNECT_SECONDS = 10
_PACKING_FACTOR = 10
"""INCEpTION says nothing while it packs or unpacks a whole project, which takes this many times as long."""

T = TypeVar("T")


class InceptionUnavailableError(WeltError):
    """No other request would fare better."""


class ExportTimeoutError(WeltError):
    """Repeating the request would start another export, which would take as long."""


class NotFoundError(WeltError):
    pass


class ForbiddenError(WeltError):
    pass


class Project(Struct, frozen=True):
    id: int
    slug: str
    title: str | None = None


class _ProjectReply(Struct, frozen=True):
    id: int
    slug: str | None = None
    name: str | None = None
    """The slug up to INCEpTION 41. Deprecated from 42."""
    title: str | None = None

    def to_project(self) -> Project:
        return Project(self.id, self.slug or self.name or str(self.id), self.title)


class RemoteDocument(Struct, frozen=True):
    id: int
    name: str
    state: str


class _Reply(Struct, Generic[T]):
    body: T


class Inception:
    """Reads are tried again after a lost connection or a gateway's error. An upload or export is never repeated."""

    def __init__(self, url: str, user: str, password: str, *, seconds: float = 60, retries: int = 3) -> None:
        self.url, self._user, self._seconds = url.rstrip("/").removesuffix(_API), user, seconds
        self._session, self._slow_session = requests.Session(), requests.Session()
        for session in (self._session, self._slow_session):
            session.auth = user.encode(), password.encode()  # type: ignore[assignment]  # Else it would be Latin-1.
        retry = Retry(
            retries,
            backoff_factor=0.5,
            status_forcelist=(429, 502, 503, 504),
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._session.mount(self.url, HTTPAdapter(max_retries=retry))

    @classmethod
    def from_settings(cls, settings: Settings, **options: Any) -> "Inception":
        url, user, password = settings.inception_url, settings.inception_user, settings.inception_password
        if not (url and user and password):
            raise WeltError(
                "The INCEpTION connection is not set up; set WELT_INCEPTION_URL, and WELT_INCEPTION_USER and "
                "WELT_INCEPTION_PASSWORD to an account that has the role ROLE_REMOTE."
            )
        if url.username or url.password:  # The URL is shown in messages.
            raise WeltError("WELT_INCEPTION_URL holds an account; move it to WELT_INCEPTION_USER and _PASSWORD.")
        return cls(str(url), user, password.get_secret_value(), **options)

    def projects(self) -> list[Project]:
        """Those that the account may see."""
        reply = self._json("GET", "/projects", _Reply[list[_ProjectReply]], "list the projects")
        return [project.to_project() for project in reply.body]

    def import_project(self, archive: bytes) -> Project:
        """Also creates the users that the project names, and gives them their roles in it."""
        return self._json(
            "POST",
            "/projects/import",
            _Reply[_ProjectReply],
            "import the project",
            slow=True,
            files={"file": ("project.zip", archive, "application/zip")},
            data={"createMissingUsers": "true", "importPermissions": "true"},
        ).body.to_project()

    def documents(self, project: int) -> list[RemoteDocument]:
        path = f"/projects/{project}/documents"
        return self._json("GET", path, _Reply[list[RemoteDocument]], f"list the documents of project {project}").body

    def download_annotations(self, project: int, document: int, user: str) -> bytes:
        """A ZIP of the user's XMI and its type system."""
        path = f"/projects/{project}/documents/{document}/annotations/{quote(user, safe='')}"
        return self._xmi(path, f"send the annotations of {user!r} in document {document}")

    def download_curation(self, project: int, document: int) -> bytes:
        """A ZIP likewise. INCEpTION answers 500 if nobody has curated the document."""
        return self._xmi(f"/projects/{project}/documents/{document}/curation", f"send curated document {document}")

    def download_export(self, project: int, into: IO[bytes], *, with_xmi: bool = False) -> None:
        """Without XMI it is far quicker, and has the project's settings, states and learning records all the same."""
        path, params = f"/projects/{project}/export.zip", {"format": "xmi"} if with_xmi else {}
        self._request("GET", path, f"export project {project}", into, slow=True, params=params)

    def _xmi(self, path: str, action: str) -> bytes:
        self._request("GET", path, action, body := BytesIO(), params={"format": "xmi"})
        return body.getvalue()

    def _json(self, method: str, path: str, expected: type[T], action: str, **options: Any) -> T:
        self._request(method, path, action, body := BytesIO(), **options)
        try:
            return msgspec.json.decode(body.getvalue(), type=expected)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._no_api("its answer is not the API's JSON") from None

    def _request(
        self, method: str, path: str, action: str, into: IO[bytes], slow: bool = False, **options: Any
    ) -> None:
        seconds = self._seconds * (_PACKING_FACTOR if slow else 1)
        timeout, url = (min(_CONNECT_SECONDS, seconds), seconds), self.url + _API + path
        session, is_export = self._slow_session if slow else self._session, slow and method == "GET"
        if _is_local_host(urlsplit(self.url).hostname or ""):
            options["proxies"] = dict(NO_PROXY)
        try:
            with session.request(method, url, timeout=timeout, stream=True, allow_redirects=False, **options) as reply:
                if is_export and reply.status_code == 504:
                    raise ExportTimeoutError(
                        f"A proxy in front of INCEpTION timed out (504) on the request to {action}; raise its read "
                        f"timeout to {seconds:g} seconds, or point WELT_INCEPTION_URL at INCEpTION itself."
                    )
                self._check(reply, path, action)
                into.writelines(reply.iter_content(2**20))
        except requests.exceptions.SSLError:
            raise InceptionUnavailableError(
                f"There is no trusted TLS connection to {self.url}; check WELT_INCEPTION_URL, or name its certificate "
                "authority in REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException as error:
            if is_export and isinstance(error, requests.ReadTimeout):
                raise ExportTimeoutError(
                    f"INCEpTION did not {action} within {seconds:g} seconds; check its load. Every export includes "
                    "the project's local knowledge bases and event log, so a large one may be the cause."
                ) from None
            raise InceptionUnavailableError(
                f"INCEpTION at {self.url} could not be reached, or stopped answering, when asked to {action}; check "
                "that it runs, and WELT_INCEPTION_URL."
            ) from None

    def _check(self, reply: requests.Response, path: str, action: str) -> None:
        """INCEpTION's own messages are left out, since they may quote a document."""
        status = reply.status_code
        if status == 401:
            raise InceptionUnavailableError(
                f"INCEpTION refused the account {self._user!r}; check WELT_INCEPTION_USER and WELT_INCEPTION_PASSWORD, "
                "and that the account has the role ROLE_REMOTE."
            )
        if status == 403:
            raise ForbiddenError(
                f"The account {self._user!r} may not {action}; give it the role ROLE_REMOTE, and make it a manager of "
                "the project or an administrator."
            )
        if reply.is_redirect:
            raise self._no_api("it redirects")
        if status == 404 and path in ("/projects", "/projects/import"):
            raise self._no_api("it answers 404")
        if status == 404:
            raise NotFoundError(f"INCEpTION found nothing when asked to {action}; check that it still exists.")
        if status >= 300:
            kind = InceptionUnavailableError if status in (502, 503, 504) else WeltError
            raise kind(f"INCEpTION answered {status} when asked to {action}; its log has the cause.")

    def _no_api(self, sign: str) -> WeltError:
        return InceptionUnavailableError(
            f"There is no remote API at {self.url} ({sign}); check WELT_INCEPTION_URL, and set "
            "remote-api.enabled=true in INCEpTION's settings.properties."
        )


def _is_local_host(host: str) -> bool:
    """A loopback address or a name without a domain, such as a container's. No HTTP proxy can reach those."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return "." not in host
