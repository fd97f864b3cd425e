"""The routes of a nightly worker, which shares no disk with the server. They have a credential of their own."""

from collections.abc import Callable
from shutil import copyfileobj

import msgspec
from flask import Blueprint, Response, abort, request, send_file
from msgspec.structs import replace

from recommender.jobs import Report
from recommender.server.assignments import assign, partner_file, partner_run
from recommender.server.protocol import decode
from recommender.settings import Settings
from recommender.store.files import write_atomically
from recommender.store.runs import Run, RunState
from recommender.store.secrets import is_bearer_of
from recommender.store.store import Store

_MAX_ENCODER_BYTES = 8 * 2**30


def worker_routes(store: Store, settings: Settings, wake_learner: Callable[[], None]) -> Blueprint:
    routes = Blueprint("worker", __name__, url_prefix="/worker/runs/<int(max=9007199254740992):run_id>")

    @routes.before_request
    def check_credential() -> None:
        if not is_bearer_of(settings, "worker_token", request.headers.get("Authorization", "")):
            abort(401, "The worker's credential is wrong; set WELT_WORKER_TOKEN to the server's.")

    def current(run_id: int, attempt: int) -> Run:
        run = store.runs.get(run_id)
        if run is None or (run.state, run.attempt) != (RunState.RUNNING, attempt):
            abort(409, "This attempt is over; the server has given the run up or to another worker.")
        return run

    @routes.post("/attempts")
    def claim(run_id: int) -> Response:
        with store.database.transaction():
            queued = store.runs.get(run_id) or abort(409, "There is no such run; it needs no worker.")
            task = store.tasks.get(queued.task)
            run = store.runs.claim(run_id, task.data_revision, task.model.encoder if task.model else "")
        if run is None:
            abort(409, "The run is not waiting for a worker.")
        if task.model is None:
            store.runs.report(run, RunState.KEPT, "The task has no model to improve on.")
            abort(409, "The task has no model to improve on.")
        return Response(msgspec.json.encode(assign(store, settings, task, run)), mimetype="application/json")

    @routes.get("/attempts/<int:attempt>/serving-encoder")
    def serving_encoder(run_id: int, attempt: int) -> Response:
        task = store.tasks.get(current(run_id, attempt).task)
        if task.model is None or task.model.tuned_by is None:
            abort(404, "The serving encoder is not fine-tuned.")
        return send_file(store.tuned_encoder_path(task.id, task.model.tuned_by).absolute())

    @routes.get("/attempts/<int:attempt>/joint-candidate")
    def joint_candidate(run_id: int, attempt: int) -> Response:
        partner = partner_run(store, settings, store.tasks.get(current(run_id, attempt).task))
        if partner is None or not partner_file(store, partner).exists():
            abort(404, "The span task has no candidate any more.")
        return send_file(partner_file(store, partner).absolute())

    @routes.put("/attempts/<int:attempt>/candidate")
    def candidate(run_id: int, attempt: int) -> Response:
        request.max_content_length = _MAX_ENCODER_BYTES
        with write_atomically(store.tuned_encoder_path(current(run_id, attempt).task, run_id)) as file:
            copyfileobj(request.stream, file)
            current(run_id, attempt)
        return Response(status=204)

    @routes.post("/attempts/<int:attempt>/reports")
    def report(run_id: int, attempt: int) -> Response:
        run, sent = current(run_id, attempt), decode(request.get_data(), Report)
        if sent.state == RunState.PROMOTED and not store.tuned_encoder_path(run.task, run.id).exists():
            sent = replace(sent, state=RunState.FAILED, detail="The worker promoted an encoder that it never sent.")
        store.runs.report(run, sent.state, sent.detail, sent.record, is_out_of_memory=sent.is_out_of_memory)
        wake_learner()
        return Response(status=204)

    return routes
