"""The Flask application. Every error is one plain sentence, since INCEpTION shows it to the annotator."""

from collections.abc import Callable
from contextlib import suppress

from flask import Flask, Response, request
from werkzeug.exceptions import ClientDisconnected, HTTPException, MethodNotAllowed, NotFound, RequestEntityTooLarge

from recommender import limits
from recommender.dashboard.routes import dashboard_routes
from recommender.errors import DamagedError, WeltError
from recommender.logs import is_disk_error, log_failure
from recommender.operations.metrics import metrics_routes
from recommender.predictor import ModelUnavailableError, Predictor
from recommender.server.inception_routes import inception_routes
from recommender.server.read_ahead import ReadAhead
from recommender.server.webhook_routes import webhook_routes
from recommender.server.worker_routes import worker_routes
from recommender.settings import Settings
from recommender.store.store import Store


def create_app(settings: Settings, store: Store, predictor: Predictor, wake_learner: Callable[[], None]) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = settings.max_body_mb * 2**20
    app.url_map.merge_slashes = False  # That would redirect, and INCEpTION takes a redirect for success.
    read_ahead = app.extensions["read_ahead"] = ReadAhead(store, predictor, settings.cache_mb)
    app.register_blueprint(inception_routes(store, settings, predictor, read_ahead, wake_learner))
    app.register_blueprint(worker_routes(store, settings, wake_learner))
    app.register_blueprint(metrics_routes(store, settings))
    app.register_blueprint(webhook_routes(store, settings))
    app.register_blueprint(dashboard_routes(store, settings, predictor, wake_learner))

    @app.get("/healthz")
    def health() -> Response:
        store.database.execute("SELECT 1 FROM tasks LIMIT 1")
        return _plain("ok", 200)

    @app.errorhandler(Exception)
    def explain(error: Exception) -> Response:
        has_document_limit = request.endpoint == "inception.predict" and request.max_content_length == limits.XML_BYTES
        _discard_body(app.config["MAX_CONTENT_LENGTH"])
        match error:
            case ModelUnavailableError():
                return _plain(str(error), 503)
            case DamagedError():
                log_failure(f"A request to {request.endpoint}", error)
                return _plain("Some of the recommender's data is damaged; its log tells the admin what to do.", 503)
            case WeltError():
                return _plain(str(error), 400)
            case MemoryError():
                log_failure(f"A request to {request.endpoint}", error)
                return _plain("The recommender ran out of memory; ask the admin to give it 4 GB or more.", 503)
            case ClientDisconnected():
                return _plain(
                    f"The request stalled for {limits.SOCKET_TIMEOUT_SECONDS} s, or arrived at under "
                    f"{limits.MIN_UPLOAD_BYTES_PER_SECOND // 1000} kB/s; check the network, and send it again.",
                    408,
                )
            case RequestEntityTooLarge() if has_document_limit:
                return _plain(
                    f"The request is over the limit of {limits.XML_BYTES // 2**20} MB for one document; split the "
                    "document into several.",
                    413,
                )
            case RequestEntityTooLarge():
                return _plain(
                    f"The request is over {settings.max_body_mb} MB; ask the admin to raise WELT_MAX_BODY_MB.", 413
                )
            case NotFound() | MethodNotAllowed() if request.routing_exception:
                return _plain("WeLT Recommender has no such route; use a URL from `welt url`.", error.code)
            case HTTPException():
                return _plain(str(error.description), error.code)
        # Flask's own log line would give the path, and with it the token.
        log_failure(f"A request to {request.endpoint}", error)
        if is_disk_error(error):
            return _plain("The recommender cannot use its data folder; ask the admin to check its disk.", 507)
        return _plain("The recommender failed on this request; its log has the details for the admin.", 500)

    @app.after_request
    def keep_private(response: Response) -> Response:
        response.headers.update({"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})
        return response

    return app


def _plain(text: str, status: int | None) -> Response:
    return Response(text, status, mimetype="text/plain")


def _discard_body(max_body_bytes: int) -> None:
    """Java's client reads no reply until it has sent everything, and would show "broken pipe" instead of ours."""
    with suppress(HTTPException, OSError):
        request.max_content_length = 4 * max(request.max_content_length or 0, max_body_bytes)
        while request.stream.read(2**20):
            pass
