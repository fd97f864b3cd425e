"""The route that INCEpTION calls when the state of a document or an annotator changes."""

from hashlib import sha1
from hmac import compare_digest
from typing import Annotated

from flask import Blueprint, Response, abort, request
from msgspec import Meta, Struct
from msgspec.structs import astuple

from recommender.server.protocol import decode
from recommender.settings import Settings
from recommender.store.secrets import secret
from recommender.store.store import Store

_MAX_BYTES = 2**20


class _Notification(Struct, rename="camel"):
    project_id: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    document_state: str | None = None
    document_previous_state: str | None = None
    annotation_state: str | None = None
    annotation_previous_state: str | None = None

    @property
    def is_routine(self) -> bool:
        """Opening a document changes its state too, and is not worth an export of the whole project."""
        states = set(astuple(self)[1:]) - {None}
        return bool(states) and not any(state.endswith(("COMPLETE", "LOCKED")) for state in states)


def webhook_routes(store: Store, settings: Settings) -> Blueprint:
    routes = Blueprint("webhook", __name__)

    @routes.post("/webhook")
    def notify() -> Response:
        """INCEpTION's signature is a bare hash and can be replayed, so a body only ever says which project to ask."""
        if (request.content_length or 0) > _MAX_BYTES:
            abort(413, "This is too large for a webhook; check what sent it.")
        request.max_content_length = _MAX_BYTES
        body, signature = request.get_data(), request.headers.get("X-AERO-Signature", "")
        key = secret(settings, "webhook_secret").encode()
        if not compare_digest(signature.encode(), sha1(key + body).hexdigest().encode()):
            abort(403, "The webhook's signature is wrong; give INCEpTION the secret from `welt sync --show-webhook`.")
        if settings.inception_url is None:
            abort(409, "The recommender has no INCEpTION to sync with; set WELT_INCEPTION_URL and its account.")
        if not (notification := decode(body, _Notification)).is_routine:
            store.syncs.request(notification.project_id)
        return Response(status=204)

    return routes
