"""The routes under the URL that an admin pastes into INCEpTION."""

import logging
import socket
import time
from collections.abc import Callable
from typing import Any

import msgspec
from flask import Blueprint, Response, abort, g, request

from recommender import limits
from recommender.model.encoder.cores import use_cores
from recommender.model.suggesting import restrict_to_tagset
from recommender.predictor import Predictor
from recommender.server.admission import MemoryBudget, read_body
from recommender.server.intake import Intake
from recommender.server.protocol import PredictRequest, TrainRequest, decode
from recommender.server.read_ahead import ReadAhead
from recommender.server.received import receive
from recommender.server.status import endpoint_status
from recommender.server.sweeps import Sweeps
from recommender.server.url_access import authenticate_token, authorize_project
from recommender.settings import Settings
from recommender.store.project_urls import Project, ProjectUrls
from recommender.store.store import Store
from recommender.store.tagsets import record_tagset
from recommender.tasks import ENDPOINT, is_personal
from recommender.uima.writing import check_takes_suggestions, write_suggestions
from recommender.uima.xmi import Reply

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 20.0
"""Counted from a request's arrival, so it includes the upload and the queue. INCEpTION hangs up after 30."""
_PREDICT_GRACE_SECONDS = 5
"""A queued request waits this long past its deadline, since those ahead of it stop at theirs."""
_TRAIN_QUEUE_SECONDS = 120
"""A `/train` is worth storing even after INCEpTION has hung up."""
_MEMORY_PER_JSON_BYTE, _MEMORY_PER_XML_BYTE = 5, 55
"""Estimates of peak memory. Parsed XML that is all attributes takes over 50 times its size."""

_ABOUT = """This is WeLT Recommender, an external recommender for INCEpTION. This endpoint {purpose}.

In INCEpTION, open Settings > Recommenders > Create, and set:

  Tool                 External recommender (before INCEpTION 38.4: Remote classifier)
  Remote URL           the address of this page
  Training capability  Training supported

Add /status to this address to see what has been learned. Keep the address secret: it is the project's password.
"""


def inception_routes(
    store: Store, settings: Settings, predictor: Predictor, read_ahead: ReadAhead, wake_learner: Callable[[], None]
) -> Blueprint:
    routes = Blueprint("inception", __name__, url_prefix="/<token>/<endpoint>")
    intake, sweeps = Intake(store), Sweeps(predictor)
    urls, budget = ProjectUrls(settings), MemoryBudget()

    @routes.url_value_preprocessor
    def check_address(_: str | None, values: dict[str, Any] | None) -> None:
        assert values is not None
        g.token = values.pop("token")
        g.projects = authenticate_token(urls, g.token)
        if not ENDPOINT.fullmatch(values["endpoint"]):
            abort(404, "There is no such endpoint; end the URL with /{} or /{}.".format(*settings.synced_endpoints))

    @routes.get("/", strict_slashes=False)
    def about(endpoint: str) -> Response:
        purpose = "keeps each annotator's model apart" if is_personal(endpoint) else "pools a project's annotators"
        return Response(_ABOUT.format(purpose=purpose), mimetype="text/plain")

    @routes.get("/status")
    def status(endpoint: str) -> dict[str, Any]:
        return endpoint_status(store, endpoint, g.projects)

    @routes.post("/train")
    def train(endpoint: str) -> Response:
        content = read_body(store.folder)
        deadline = time.monotonic() + _TRAIN_QUEUE_SECONDS
        with read_ahead.held_back():
            with budget.reserve(_MEMORY_PER_JSON_BYTE * len(content), deadline):
                body = decode(content, TrainRequest)
            authorize_project(urls, g.token, Project.from_endpoint(endpoint, body.metadata.project_id))
            largest_size = max(len(sent.raw_xmi) for sent in body.documents)
            with budget.reserve(_MEMORY_PER_JSON_BYTE * len(content) + _MEMORY_PER_XML_BYTE * largest_size, deadline):
                intake.train(endpoint, body)
        wake_learner()
        return Response(status=204)

    @routes.post("/predict")
    def predict(endpoint: str) -> Response:
        deadline = getattr(request.environ.get("gunicorn.socket"), "enqueued_at", time.monotonic()) + PATIENCE_SECONDS
        request.max_content_length = min(settings.max_body_mb * 2**20, limits.XML_BYTES)
        content = read_body(store.folder)
        estimated_bytes = (_MEMORY_PER_JSON_BYTE + _MEMORY_PER_XML_BYTE) * len(content)
        with read_ahead.held_back(), budget.reserve(estimated_bytes, deadline + _PREDICT_GRACE_SECONDS):
            return answer_prediction(endpoint, decode(content, PredictRequest), deadline)

    def answer_prediction(endpoint: str, body: PredictRequest, deadline: float) -> Response:
        use_cores(1)  # A head is too small to gain from more, and the encoder has threads of its own.
        authorize_project(urls, g.token, Project.from_endpoint(endpoint, body.metadata.project_id))
        layer, sent, tagset = body.layer(), body.document, body.allowed_labels()
        check_takes_suggestions(layer)
        received = receive(sent.xmi, layer)
        if (task := intake.find_task(body.task_key(endpoint, sent.user_id), body.shape(layer))) is None:
            unchanged = Reply(received.template).serialise()
            return Response(msgspec.json.encode({"document": unchanged}), mimetype="application/json")
        intake.notice(task, sent, received)
        record_tagset(store.database, task.id, tagset)
        suggestions, complete = sweeps.suggest(
            task, sent, received.document, tagset, lambda: time.monotonic() > deadline or _has_hung_up()
        )
        if complete:
            read_ahead.note_read(task, str(sent.document_id))
        elif time.monotonic() > deadline:
            read_ahead.finish(task, str(sent.document_id))
            logger.info("%s: a document is too long for one request, and is finished in the background.", task.key)
        doubted = store.doubts.corrections(task, received.document)
        corrections = restrict_to_tagset(doubted, tagset)
        intake.record_reply(task, sent, received.document, suggestions + corrections)
        reply = Reply(received.template)
        write_suggestions(reply, layer, suggestions, corrections)
        return Response(msgspec.json.encode({"document": reply.serialise()}), mimetype="application/json")

    return routes


def _has_hung_up() -> bool:
    """WSGI has no word for it, so this asks gunicorn's socket."""
    connection = request.environ.get("gunicorn.socket")
    try:
        return connection is not None and not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
