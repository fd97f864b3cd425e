"""Who may see the pages: a cookie signed with the admin token, so that a new token ends every session."""

from hashlib import sha256
from hmac import compare_digest
from secrets import token_hex
from threading import Lock

from cachetools import TTLCache
from flask import Response, abort, request
from itsdangerous import BadData, URLSafeTimedSerializer

from recommender.settings import Settings
from recommender.store.project_urls import ProjectUrls
from recommender.store.secrets import secret

_COOKIE, _SESSION_SECONDS = "welt_dashboard", 12 * 3600
_GUESSES, _PAUSE_SECONDS = 5, 60
_UNGUESSABLE = 32
"""The length of a generated token."""

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Access:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._urls = settings, ProjectUrls(settings)
        self._guesses: TTLCache[str | None, int] = TTLCache(4096, _PAUSE_SECONDS)
        self._guessing = Lock()

    def session(self) -> str | None:
        """A random value that names the request's session, if it has one. Its forms must send the value back."""
        try:
            return str(self._signer().loads(request.cookies.get(_COOKIE, ""), max_age=_SESSION_SECONDS))
        except BadData:
            return None

    def accepts(self, token: str) -> bool:
        """A long token is always checked, so a stranger behind the same proxy cannot keep its holder out."""
        is_right = _are_equal(token, self._admin_token())
        if len(token) < _UNGUESSABLE:
            with self._guessing:
                if (guesses := self._guesses.get(request.remote_addr, 0)) >= _GUESSES:
                    abort(
                        429,
                        "Too many sign-ins were refused; wait a minute, "
                        f"or set an admin token of {_UNGUESSABLE} characters or more, which never has to wait.",
                    )
                if not is_right:
                    self._guesses[request.remote_addr] = guesses + 1
        return is_right

    def begin_session(self, response: Response) -> None:
        # A TLS proxy hides the scheme from us, but the browser names it.
        is_secure = request.is_secure or (request.origin or "").startswith("https:")
        # With no path, the browser takes the dashboard's, wherever a proxy has put it.
        value = self._signer().dumps(token_hex(16))
        response.set_cookie(_COOKIE, value, path=None, secure=is_secure, httponly=True, samesite="Lax")

    def end_session(self, response: Response) -> None:
        response.delete_cookie(_COOKIE, path=None)

    def _signer(self) -> URLSafeTimedSerializer:
        # With the token alone as its key, a home-made cookie would test a guess, past the limit on sign-ins.
        salt = secret(self._settings, "session_key")
        return URLSafeTimedSerializer(self._admin_token(), salt=salt, signer_kwargs={"digest_method": sha256})

    def _admin_token(self) -> str:
        token = secret(self._settings, "admin_token")
        if self._urls.is_server_wide(token) or self._urls.find(token):
            abort(403, "The admin token is the one in INCEpTION's URL, which exports contain; change WELT_ADMIN_TOKEN.")
        return token


def check_form(session: str | None) -> None:
    """SameSite is not enough: to a cookie, every port of this host is the same site."""
    is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
    if is_foreign or (session and not _are_equal(request.form.get("session", ""), session)):
        abort(403, "This form is out of date, or came from another site; open the dashboard again and retry.")


def _are_equal(given: str, expected: str) -> bool:
    return compare_digest(given.encode(), expected.encode())
