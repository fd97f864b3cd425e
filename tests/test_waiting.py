"""What keeps a curator from waiting: interim models, sweeps, reading ahead, and giving up with the client."""

import socket
import time

import pytest
from msgspec.structs import replace

from recommender.predictor import Predictor
from recommender.server.app import create_app
from recommender.server.protocol import SentDocument
from recommender.server.sweeps import Sweeps
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage, Stamp
from recommender.store.store import Store
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import SPAN, Client, suggestions_in
from trainer.quick import learner
from trainer.quick.learner import Learner

ODD = toy.document("We wrote cough down.", [("cough", "Disease")])


class Service:
    """The server's and the learner's parts, in one process."""

    def __init__(self, folder, encoder):
        self.settings, self.store = Settings(data_dir=folder, encoder=str(encoder), token="sesame"), Store(folder)
        self.task_id = self.store.tasks.register(TaskKey("team", 1, SPAN, "label"), Shape()).id
        self.predictor, self.learner = Predictor(self.store, self.settings), Learner(self.store, self.settings)
        self.app = create_app(self.settings, self.store, self.predictor, lambda: None)
        self.read_ahead, self._saves = self.app.extensions["read_ahead"], int(time.time() * 1000)
        for number, document in enumerate(toy.corpus(6)):
            self.save(number, document)
        self.learner.catch_up()

    @property
    def model(self):
        return self.store.tasks.get(self.task_id).model

    def save(self, number, document):
        self._saves += 1
        copy = Copy(CopyKey(str(number), "anna", Stage.IN_PROGRESS), document, Stamp("", self._saves))
        self.store.copies.update(self.task_id, [copy])

    def ask(self, document, number=99, **options):
        client = Client("", 1)
        body = client.body(document=client.entry(number, replace(document, spans=(), relations=())))
        reply = self.app.test_client().post("/sesame/team/predict", json=body, **options)
        return suggestions_in(reply.json["document"])

    def found(self, document, **options):
        return tuple(suggestion.annotation for suggestion in self.ask(document, **options))

    def count_encodings(self):
        return len(list(self.store.cache_folder.iterdir()))


@pytest.fixture
def service(tmp_path, tiny_encoder):
    return Service(tmp_path, tiny_encoder)


def test_a_correction_serves_at_once_and_a_head_from_scratch_follows(service):
    service.save(9, ODD)
    service.learner.catch_up()
    assert (service.found(ODD), service.model.interim) == (ODD.spans, False)
    service.save(9, replace(ODD, spans=()))
    service.learner.catch_up()
    assert (service.found(ODD), service.model.interim) == ((), True)

    restarted = Learner(service.store, service.settings)
    assert restarted.replace_an_interim_model() and not restarted.replace_an_interim_model()
    assert (service.found(ODD), service.model.interim, service.model.version) == ((), False, 4)


def test_an_edit_during_a_refit_is_served_first_and_kept(service, monkeypatch):
    first = toy.corpus(6)[0]
    service.save(0, replace(first, spans=first.spans[:-1]))
    service.learner = Learner(service.store, service.settings)  # It has only the model's file to build on.
    service.learner.catch_up()
    assert service.model.interim
    fit, meanwhile = learner.fit, []

    def fit_with_an_edit(lesson, **options):
        service.save(9, ODD)
        model = fit(lesson, **options)
        meanwhile.append((service.model.version, service.found(ODD)))
        return model

    monkeypatch.setattr(learner, "fit", fit_with_an_edit)
    service.learner.replace_an_interim_model()
    assert meanwhile == [(3, ODD.spans)]
    assert (service.model.version, service.model.interim, service.found(ODD)) == (4, False, ODD.spans)


def test_a_head_that_no_longer_loads_is_learned_again_before_anyone_asks(service):
    service.store.model_path(service.task_id, service.model.version).write_bytes(b"from another release")
    Learner(service.store, service.settings)
    due = service.store.tasks.get(service.task_id)
    restarted = Learner(service.store, service.settings)
    assert service.store.tasks.get(service.task_id) == due  # The supervisor counts deaths by revision.
    assert restarted.catch_up()
    first = toy.corpus(6)[0]
    assert service.found(first) == first.spans


def test_a_failed_refit_is_tried_again_as_a_refit(service, monkeypatch):
    service.save(9, ODD)
    service.learner.catch_up()
    service.save(9, replace(ODD, spans=()))
    service.learner.catch_up()

    def fail_after_an_edit(lesson, on_step, **options):
        service.save(8, toy.document("Zinc helps.", [("Zinc", "Drug")]))
        on_step(0)
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(learner, "fit", fail_after_an_edit)
        service.learner.replace_an_interim_model()
    task = service.store.tasks.get(service.task_id)
    assert "No space" in task.error and task.model.interim and not task.busy

    monkeypatch.setattr(learner, "_RETRY_SECONDS", 0)
    service.learner.catch_up()
    task = service.store.tasks.get(service.task_id)
    assert (task.error, task.model.interim) == (None, False)


def test_reading_ahead_gives_way_and_goes_on_later(service, monkeypatch):
    monkeypatch.setattr("recommender.server.read_ahead._QUIET_SECONDS", 0)
    (book,) = toy.corpus(1, seed=2, sentences=400)
    service.store.sightings.note(service.task_id, "50", "50.txt", replace(book, spans=()))
    before = service.count_encodings()
    with monkeypatch.context() as patch:
        patch.setattr(service.store.tasks, "any_busy", lambda: service.count_encodings() > before)
        service.read_ahead.tick()
    begun = service.count_encodings()
    service.read_ahead.tick()
    assert before < begun < service.count_encodings()


def test_a_document_that_fails_does_not_hold_up_reading_ahead(service, monkeypatch):
    monkeypatch.setattr("recommender.server.read_ahead._QUIET_SECONDS", 0)
    for name, document in ("50", toy.document("Broken.")), ("51", replace(ODD, spans=())):
        service.store.sightings.note(service.task_id, name, name, document)
    suggest, before = service.predictor.suggest, service.count_encodings()
    monkeypatch.setattr(
        service.predictor, "suggest", lambda t, d, **o: 1 / (d.text != "Broken.") and suggest(t, d, **o)
    )
    with pytest.raises(ZeroDivisionError):
        service.read_ahead.tick()
    service.read_ahead.tick()
    assert service.count_encodings() == before + 1


def test_a_sweep_is_worked_out_ahead_but_never_stale(service, monkeypatch):
    documents, asked, suggest = [*toy.corpus(3, seed=5), ODD], [], service.predictor.suggest
    first = [service.ask(document, number) for number, document in enumerate(documents, 100)]
    monkeypatch.setattr(service.predictor, "suggest", lambda t, d, **o: asked.append(set(o)) or suggest(t, d, **o))
    assert [service.ask(document, number) for number, document in enumerate(documents[:3], 100)] == first[:3]
    assert {"tagset"} in asked  # No request was waiting for that one.

    service.save(9, ODD)
    service.learner.catch_up()
    assert (first[3], service.found(ODD, number=103)) == ([], ODD.spans)


def test_what_sweeps_remember_is_bounded(service, monkeypatch):
    documents = toy.corpus(30, seed=7)
    monkeypatch.setattr("recommender.server.sweeps._REMEMBERED_BYTES", 5 * min(d.footprint for d in documents))
    sweeps, task = Sweeps(service.predictor), service.store.tasks.get(service.task_id)
    for number, document in enumerate(documents):
        sweeps.suggest(
            task, SentDocument(raw_xmi=b"", document_id=number, user_id="anna"), document, None, lambda: False
        )
    assert 0 < len(sweeps._followers) <= 5


def test_known_documents_are_encoded_when_nobody_waits(service, monkeypatch):
    monkeypatch.setattr("recommender.server.read_ahead._QUIET_SECONDS", 0)
    service.store.sightings.note(service.task_id, "50", "50.txt", replace(ODD, spans=()))
    before = service.count_encodings()
    with service.read_ahead.held_back():
        service.read_ahead.tick()
    assert service.count_encodings() == before
    service.read_ahead.tick()
    assert service.count_encodings() == before + 1


@pytest.mark.parametrize("hung_up", [False, True])
def test_a_long_document_is_finished_later_unless_its_client_has_gone(service, monkeypatch, hung_up):
    (book,) = toy.corpus(1, seed=2, sentences=400)
    monkeypatch.setattr("recommender.server.read_ahead._QUIET_SECONDS", 1000)
    monkeypatch.setattr("recommender.server.inception_routes.PATIENCE_SECONDS", 1000 * hung_up)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if hung_up:
            theirs.close()
        reply = service.ask(book, environ_base={"gunicorn.socket": ours})
    assert "annotated before" in reply[-1].explanation
    before = service.count_encodings()
    service.read_ahead.tick()
    assert (service.count_encodings() == before) == hung_up
