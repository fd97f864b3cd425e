"""The dashboard's pages and actions, behind the admin's credential."""

import logging
from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, abort, g, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from recommender.dashboard.access import HEADERS, Access, check_form
from recommender.dashboard.pages import overview_page, task_page
from recommender.dashboard.rendering import link, render
from recommender.dashboard.sample import holds_sample
from recommender.dashboard.trial import LONGEST_TEXT, try_text
from recommender.errors import WeltError
from recommender.predictor import Predictor
from recommender.settings import Settings
from recommender.store.project_urls import Project, ProjectUrls
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.store.versions import roll_back

logger = logging.getLogger(__name__)

_LARGEST_FORM = 2**20
_PUBLIC = {"dashboard.static", "dashboard.add_slash", "dashboard.sign_in"}


def dashboard_routes(
    store: Store, settings: Settings, predictor: Predictor, wake_learner: Callable[[], None]
) -> Blueprint:
    routes, access = Blueprint("dashboard", __name__, url_prefix="/dashboard", static_folder="static"), Access(settings)

    def page(template: str, code: int = 200, **values: Any) -> Response:
        session = g.get("session")
        shared = {"session": session, "is_sample": holds_sample(store), "tasks": store.tasks.all() if session else []}
        return Response(render(template, **shared, **values), code)

    def find(task_id: int) -> Task:
        found = next((task for task in store.tasks.all() if task.id == task_id), None)
        return found or abort(404, "There is no such task; choose one from the overview.")

    def back_to(task: Task, panel: str) -> Response:
        wake_learner()
        return _redirect(link("show_task", task_id=task.id, _anchor=panel))

    @routes.before_request
    def guard() -> Response | None:
        request.max_content_length = _LARGEST_FORM
        g.session = None if request.endpoint in _PUBLIC else access.session()
        if request.method == "POST":
            check_form(g.session)
        return None if g.session or request.endpoint in _PUBLIC else _redirect(link("sign_in"))

    @routes.after_request
    def confine(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @routes.errorhandler(WeltError)
    @routes.errorhandler(HTTPException)
    def explain(error: WeltError | HTTPException) -> Response:
        if isinstance(error, WeltError):
            return page("error.html", 400, message=str(error))
        too_long = f"That is too much text; try up to {LONGEST_TEXT:,} characters."
        message = too_long if isinstance(error, RequestEntityTooLarge) else error.description
        return page("error.html", error.code or 400, message=message)

    @routes.get("")
    def add_slash() -> Response:
        """Flask's own redirect names a scheme and a host, which are wrong behind a proxy."""
        return _redirect("dashboard/")

    @routes.route("/sign-in", methods=["GET", "POST"])
    def sign_in() -> Response:
        if request.method != "POST":
            return page("sign_in.html", refused=False)
        if not access.accepts(request.form.get("token", "").strip()):
            logger.warning("A sign-in to the dashboard from %s was refused.", request.remote_addr)
            return page("sign_in.html", 403, refused=True)
        access.begin_session(response := _redirect(link("overview")))
        return response

    @routes.post("/sign-out")
    def sign_out() -> Response:
        access.end_session(response := _redirect(link("sign_in")))
        return response

    @routes.get("/")
    def overview() -> Response:
        return page("overview.html", **overview_page(store, settings))

    @routes.post("/urls")
    def create_url() -> Response:
        """The form names an existing project by one of its tasks."""
        task_id = request.form.get("task", type=int)
        key = None if task_id is None else find(task_id).key
        ProjectUrls(settings).create(Project.from_endpoint(key.endpoint, key.project) if key else None)
        return _redirect(link("overview", _anchor="urls"))

    @routes.post("/urls/<url_id>/revoke")
    def revoke_url(url_id: str) -> Response:
        ProjectUrls(settings).revoke(url_id)
        return _redirect(link("overview", _anchor="urls"))

    @routes.route("/tasks/<int:task_id>", methods=["GET", "POST"])
    def show_task(task_id: int) -> Response:
        """A text to try is posted, since an address would carry it into logs."""
        task = find(task_id)
        trial = try_text(store, predictor, task, request.form.get("text", "")) if request.method == "POST" else None
        return page("task.html", trial=trial, **task_page(store, settings, task))

    @routes.post("/tasks/<int:task_id>/review")
    def review(task_id: int) -> Response:
        store.review_requests.add((task := find(task_id)).id)
        return back_to(task, "guidance")

    @routes.post("/tasks/<int:task_id>/retrain")
    def retrain(task_id: int) -> Response:
        task = find(task_id)
        if not settings.for_task(task.key).nightly:
            raise WeltError("Nightly jobs are off for this task; set `nightly` in the settings to retrain it.")
        if task.id not in {run.task for run in store.runs.request(lambda other: other.id == task.id, force=True)}:
            raise WeltError(
                "This task is pinned; unpin it first." if task.pinned else "This task has no model; annotate first."
            )
        return back_to(task, "versions")

    @routes.post("/tasks/<int:task_id>/use/<int:version>")
    def use(task_id: int, version: int) -> Response:
        with store.database.transaction():
            roll_back(store, task := find(task_id), version)
        return back_to(task, "versions")

    @routes.post("/tasks/<int:task_id>/<any(pin, unpin):action>")
    def pin(task_id: int, action: str) -> Response:
        store.tasks.pin((task := find(task_id)).id, pinned=action == "pin")
        return back_to(task, "versions")

    @routes.get("/<path:_>")
    def missing(_: str) -> Response:
        """Or INCEpTION's routes would take it for a wrong token."""
        abort(404, "There is no such page; go on from the overview.")

    return routes


def _redirect(address: str) -> Response:
    return Response(status=303, headers={"Location": address})
