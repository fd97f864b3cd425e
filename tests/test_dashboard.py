"""The dashboard's pages, guards and actions, and the findings behind them, with no server process."""

from itertools import combinations
from types import SimpleNamespace

import pytest
from lxml import html
from msgspec.structs import replace

from recommender.dashboard.drawing import draw
from recommender.documents import Suggestion
from recommender.predictor import Predictor
from recommender.server.app import create_app
from recommender.settings import Settings
from recommender.store.acceptance import Verdicts
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.findings import LearningCurve, Mistakes, NextDocuments, Scorecard
from recommender.store.runs import MAX_ATTEMPTS, RunState
from recommender.store.secrets import generate_secret, secret
from recommender.store.store import Store
from recommender.store.tasks import ServingModel
from recommender.tasks import Shape, TaskKey
from tests import toy
from trainer.quick.learner import Learner


class Dashboard:
    """A store, and a browser without script."""

    def __init__(self, folder, **settings):
        self.settings, self.store = Settings(data_dir=folder, token="sesame", **settings), Store(folder)
        self.app = create_app(self.settings, self.store, Predictor(self.store, self.settings), lambda: None)
        self.client = self.app.test_client()

    def sign_in(self, token=None, **options):
        token = secret(self.settings, "admin_token") if token is None else token
        return self.client.post("/dashboard/sign-in", data={"token": token}, **options)

    def page(self, path=""):
        reply = self.client.get(f"/dashboard/{path}")
        assert reply.status_code == 200
        return html.fromstring(reply.text)

    def text(self, path, panel):
        return " ".join(self.page(path).get_element_by_id(panel).text_content().split())

    def post(self, path, headers=None, **fields):
        form = dict(self.page().forms[0].fields) | fields
        return self.client.post(f"/dashboard/{path}", data=form, headers=headers)

    def teach(self, documents, project=1):
        task = self.store.tasks.register(TaskKey("team", project, "custom.Span", "label"), Shape())
        copies = (Copy(CopyKey(str(n), "anna", Stage.FINISHED), d) for n, d in enumerate(documents))
        self.store.copies.update(task.id, copies)
        return self.store.tasks.get(task.id)

    def end_run(self, task, state, detail):
        run = self.store.runs.claim(self.store.runs.latest(task.id).id, 0, "encoder")
        self.store.runs.report(run, state, detail)
        return run


@pytest.fixture
def dashboard(tmp_path):
    dashboard = Dashboard(tmp_path)
    dashboard.sign_in()
    return dashboard


@pytest.fixture
def task(dashboard):
    """One that claims to have a model."""
    task = dashboard.teach(toy.corpus(1))
    dashboard.store.tasks.publish(task, ServingModel(1, "encoder", None, {"Drug": 3}))
    return task


@pytest.fixture(scope="module")
def reviewed(tiny_encoder, tmp_path_factory):
    """A learned and reviewed task, whose document 3 has a wrong label."""
    dashboard = Dashboard(tmp_path_factory.mktemp("dashboard"), encoder=str(tiny_encoder))
    documents = [replace(document, complete=True) for document in toy.corpus(16)]
    right, (drug, *rest) = documents[3], documents[3].spans
    documents[3] = replace(right, spans=(drug._replace(label="Disease"), *rest))
    task, learner = dashboard.teach(documents), Learner(dashboard.store, dashboard.settings)
    for number, text in enumerate(["Here aspirin causes fever.", "Here zinc and iron cause bad gout.", right.text], 50):
        dashboard.store.sightings.note(task.id, str(number), f"{number}.txt", toy.document(text))
    dashboard.sign_in()
    learner.catch_up()
    learner.reviewer.score_when_idle()
    dashboard.post(f"tasks/{task.id}/review")
    learner.reviewer.review_when_idle()
    return SimpleNamespace(dashboard=dashboard, task=task, documents=documents, mended=right)


def test_every_page_and_action_needs_a_session(dashboard, task):
    stranger, guarded = dashboard.app.test_client(), 0
    for rule in dashboard.app.url_map.iter_rules():
        if rule.rule.startswith("/dashboard/") and not rule.endpoint.endswith(("static", "sign_in")):
            _, path = rule.build({name: "pin" if name == "action" else task.id for name in rule.arguments})
            for method in rule.methods & {"GET", "POST"}:
                assert stranger.open(path, method=method).location.endswith("/sign-in")
                guarded += 1
    assert guarded >= 8
    assert not dashboard.store.tasks.get(task.id).pinned


@pytest.mark.parametrize("token", ["sesame", "", "süß"])
def test_only_the_admin_token_signs_in(tmp_path, token):
    dashboard = Dashboard(tmp_path)
    assert dashboard.sign_in(token).status_code == 403
    assert dashboard.client.get("/dashboard/").status_code == 303


def test_guesses_at_a_short_token_must_wait_and_others_need_not(tmp_path):
    dashboard = Dashboard(tmp_path, admin_token="mine")
    assert [dashboard.sign_in(guess).status_code for guess in [*"abcdef", "mine"]] == [403] * 5 + [429] * 2
    assert "wait a minute" in dashboard.sign_in().text
    assert dashboard.sign_in(environ_base={"REMOTE_ADDR": "127.0.0.2"}).status_code == 303

    generated = Dashboard(tmp_path)
    assert [generated.sign_in(guess).status_code for guess in [*"abcdef", None]] == [403] * 5 + [429, 303]


def test_refused_guesses_are_forgotten_after_the_pause(tmp_path, monkeypatch):
    monkeypatch.setattr("recommender.dashboard.access._PAUSE_SECONDS", 0)
    dashboard = Dashboard(tmp_path, admin_token="mine")
    assert [dashboard.sign_in(guess).status_code for guess in [*"abcdef", "mine"]] == [403] * 6 + [303]


def test_a_session_outlasts_a_restart_but_cannot_be_made_from_the_token_alone(tmp_path):
    first, restarted, other = (Dashboard(tmp_path / name, admin_token="mine") for name in "aab")
    first.sign_in()
    cookie = first.client.get_cookie("welt_dashboard", path="/dashboard")
    for dashboard, status in ((restarted, 200), (other, 303)):
        dashboard.client.set_cookie(cookie.key, cookie.value)
        assert dashboard.client.get("/dashboard/").status_code == status


def test_an_admin_token_that_inception_knows_opens_nothing(tmp_path):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets" / "admin_token").write_text("sesame")
    reply = Dashboard(tmp_path).sign_in()
    assert (reply.status_code, "WELT_ADMIN_TOKEN" in reply.text) == (403, True)


def test_signing_out_or_a_new_admin_token_ends_the_session(dashboard):
    dashboard.post("sign-out")
    assert dashboard.client.get("/dashboard/").status_code == 303
    dashboard.sign_in()
    assert dashboard.client.get("/dashboard/").status_code == 200
    generate_secret(dashboard.settings, "admin_token")
    assert dashboard.client.get("/dashboard/").status_code == 303


def test_actions_refuse_forms_from_elsewhere(dashboard, task):
    pin = f"tasks/{task.id}/pin"
    assert dashboard.post(pin, session="").status_code == 403
    assert dashboard.post(pin, session="guëssed").status_code == 403
    assert dashboard.post(pin, {"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert dashboard.sign_in(headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert not dashboard.store.tasks.get(task.id).pinned


def test_nothing_depends_on_the_address_that_a_proxy_gives_it(dashboard, task):
    reply = dashboard.sign_in(headers={"Origin": "https://welt.example"})
    assert {"Secure", "HttpOnly", "SameSite=Lax"} == set(reply.headers["Set-Cookie"].split("; ")[1:])
    assert (reply.location, dashboard.client.get("/dashboard").location) == ("./", "dashboard/")
    assert dashboard.post(f"tasks/{task.id}/pin").location == f"../../tasks/{task.id}#versions"
    for path in ("", f"tasks/{task.id}"):
        assert all(address.startswith((".", "#")) for _, _, address, _ in dashboard.page(path).iterlinks())


def test_the_first_visit_gives_the_settings(tmp_path):
    dashboard = Dashboard(tmp_path, public_url="https://welt.example/a")
    dashboard.sign_in()
    assert dashboard.text("", "url") == "https://welt.example/a/sesame/team"
    assert "Training supported" in dashboard.text("", "connect")
    assert "No train request yet" in dashboard.text("", "arrivals")


def test_a_task_with_nothing_to_learn_from_says_why_it_is_silent(dashboard):
    task = dashboard.teach([])
    assert "training capability" in dashboard.text(f"tasks/{task.id}", "summary")
    assert "no model" in dashboard.post(f"tasks/{task.id}/retrain").text
    assert "suggests nothing" in dashboard.post(f"tasks/{task.id}", text="Here fever.").text


def test_bad_input_is_explained(dashboard, task):
    assert "no such task" in dashboard.client.get(f"/dashboard/tasks/{10**30}").text
    assert "no version" in dashboard.post(f"tasks/{task.id}/use/{10**30}").text
    for text in (" ", "a" * 5001, "a" * 2**21):
        assert "5,000 characters" in dashboard.post(f"tasks/{task.id}", text=text).text
    assert "could not be loaded" in dashboard.post(f"tasks/{task.id}", text="Its file is missing.").text
    links = dashboard.store.tasks.register(TaskKey("team", 2, "custom.Relation", "label"), Shape(relational=True))
    assert "No task suggests the spans" in dashboard.post(f"tasks/{links.id}", text="Here fever.").text


def test_retrains_pins_and_rolls_back(dashboard, task):
    store, path = dashboard.store, f"tasks/{task.id}"
    dashboard.post(f"{path}/retrain")
    assert "Queued" in dashboard.text(path, "versions")
    run = dashboard.end_run(task, RunState.PROMOTED, "F1 90.0 against the serving 80.0.")
    (weights := store.tuned_encoder_path(task.id, run.id)).parent.mkdir(parents=True)
    weights.touch()
    store.tasks.publish(store.tasks.get(task.id), ServingModel(2, "encoder", run.id, {"Drug": 3}))
    assert "Promoted F1 90.0 against the serving 80.0." in dashboard.text(path, "versions")

    dashboard.post(f"{path}/pin")
    assert "unpin it first" in dashboard.post(f"{path}/retrain").text
    assert dashboard.page(path).xpath("//form[button='Roll back']/@action") == [f"../{path}/use/0"]
    dashboard.post(f"{path}/use/0")
    assert (store.tasks.get(task.id).chosen, store.tasks.get(task.id).pinned) == (None, True)
    dashboard.post(f"{path}/unpin")
    assert "next nightly run is on" in dashboard.text(path, "versions")


def test_shows_a_failed_run_and_acceptance(dashboard, task):
    dashboard.post(f"tasks/{task.id}/retrain")
    for _ in range(MAX_ATTEMPTS):
        dashboard.end_run(task, RunState.FAILED, "It ran out of memory.")
    dashboard.store.acceptance.replace(task.id, {"Drug": Verdicts(3, 1)})
    assert "It ran out of memory." in dashboard.text(f"tasks/{task.id}", "summary")
    assert "Drug 3 of 4 75%" in dashboard.text(f"tasks/{task.id}", "acceptance")


def test_does_not_retrain_a_task_whose_nightly_job_is_off(tmp_path):
    dashboard = Dashboard(tmp_path, nightly=False)
    dashboard.sign_in()
    assert dashboard.post(f"tasks/{dashboard.teach(toy.corpus(1)).id}/retrain").status_code == 400
    assert dashboard.store.runs.all_open() == []


def test_scores_come_from_heads_that_never_saw_the_wrong_label(reviewed):
    scorecard = reviewed.dashboard.store.findings.get(reviewed.task.id, Scorecard)
    assert (scorecard.documents, scorecard.total.annotated) == (16, 96)
    assert scorecard.by_label["Disease"].right < scorecard.by_label["Disease"].annotated == 49
    assert scorecard.total.f1 > 90
    assert sum(each.right for each in scorecard.bins) == scorecard.total.right
    assert sum(scorecard.weights.values()) + scorecard.weight_of_nothing == pytest.approx(1)
    right, suggested, _ = scorecard.by_label["Drug"]
    precision, recall, weight = 100 * right / suggested, 100 * right / 47, scorecard.weights["Drug"]
    row = f"{precision:.1f} {recall:.1f} {right} {suggested} 47 47 {weight:.3f}"
    assert row in reviewed.dashboard.text(f"tasks/{reviewed.task.id}", "labels")


def test_the_curve_is_scored_on_one_set_of_documents(reviewed):
    curve = reviewed.dashboard.store.findings.get(reviewed.task.id, LearningCurve)
    held_out = len(reviewed.documents) // 4
    assert {point.held_out.annotated for point in curve.points} == {6 * held_out}
    assert curve.points[0].documents < curve.points[-1].documents == 16 - held_out
    assert len(reviewed.dashboard.page(f"tasks/{reviewed.task.id}").xpath("//*[@id='curve']//circle")) == 4


def test_findings_hold_no_text(reviewed):
    stored = [content for (content,) in reviewed.dashboard.store.database.execute("SELECT content FROM findings")]
    assert len(stored) == 4
    assert not any(term in content for content in stored for term in [*toy.DRUGS, *toy.DISEASES, "zinc"])


def test_guidance_leaves_out_what_has_been_dealt_with(reviewed):
    dashboard, path = reviewed.dashboard, f"tasks/{reviewed.task.id}"
    assert dashboard.page(path).xpath("//*[@id='next']//b/bdi/text()") == ["51.txt", "50.txt"]
    assert "Disease looks like Drug" in dashboard.text(path, "mistakes")
    dashboard.teach(
        [*reviewed.documents[:3], reviewed.mended, toy.document("Here aspirin causes fever.", complete=True)]
    )
    assert dashboard.page(path).xpath("//*[@id='next']//b/bdi/text()") == ["51.txt"]
    assert "Disease looks like Drug" not in dashboard.text(path, "mistakes")


def test_a_review_gives_way_and_findings_go_with_the_annotations(tiny_encoder, tmp_path):
    dashboard = Dashboard(tmp_path, encoder=str(tiny_encoder))
    store, task, learner = dashboard.store, dashboard.teach(toy.corpus(1)), Learner(dashboard.store, dashboard.settings)
    dashboard.sign_in()
    store.review_requests.add(task.id)
    learner.reviewer.review_when_idle()
    assert store.review_requests.all() == {task.id}
    learner.catch_up()
    learner.reviewer.score_when_idle()
    learner.reviewer.review_when_idle()
    assert store.review_requests.all() == set()
    assert "Too little data" in dashboard.text(f"tasks/{task.id}", "labels")
    assert "Too few annotated documents" in dashboard.text(f"tasks/{task.id}", "curve")

    store.copies.update(task.id, remove=store.copies.stamps(task.id))
    learner.catch_up()
    assert not any(store.findings.get(task.id, kind) for kind in (Scorecard, LearningCurve, NextDocuments, Mistakes))


def test_a_drawing_keeps_all_text_and_no_captions_collide():
    text = f"{'word ' * 20}東京 acute liver injury {'and ' * 40}from aspirin. Next one."
    spans = [("東京", "A long label"), ("liver", "Organ"), ("acute liver injury", "Disease"), ("aspirin", "Drug")]
    relations = [("aspirin", "acute liver injury", "causes"), ("aspirin", "liver", "harms"), ("liver", "liver", "is")]
    document = toy.document(text, spans, relations)
    lines = draw(document, [Suggestion(annotation, 0.9, "") for annotation in document.spans + document.relations])
    assert [word.text for line in lines for word in line.words] == text.replace("aspirin.", "aspirin .").split()
    (line,) = (line for line in lines if line.arcs)
    assert len({arc.caption_y for arc in line.arcs}) == 3
    for one, other in combinations(line.spans, 2):
        assert one.caption_y != other.caption_y or abs(one.caption_x - other.caption_x) > 60


def test_a_mistyped_address_is_not_taken_for_inceptions(tmp_path):
    (dashboard := Dashboard(tmp_path)).sign_in()
    reply = dashboard.client.get("/dashboard/nothing")
    assert (reply.status_code, "no such page" in reply.text) == (404, True)
