"""INCEpTION's requests to a server in the test's own process."""

from msgspec.structs import replace

from recommender.settings import Settings
from recommender.tasks import TaskKey
from tests.client import SPAN, Client, suggestions_in
from tests.data_folder import http_client

TOKEN = "sesame"


def strip_annotations(document):
    return replace(document, spans=(), relations=())


class InProcessServer:
    def __init__(self, data_directory, encoder=None):
        options = {"token": TOKEN, "encoder": encoder and str(encoder)}
        self.settings = Settings(data_dir=data_directory, **options)
        self.http, self.store = http_client(data_directory, **options)

    def post_train(self, entries, user="anna", project=1, layer=SPAN, endpoint="team"):
        """`entries` are `(document id, document, time of change)`."""
        client = Client("", project, layer, user)
        body = client.body(documents=[client.entry(*entry) for entry in entries])
        reply = self.http.post(f"/{TOKEN}/{endpoint}/train", json=body)
        assert reply.status_code == 204, reply.text

    def post_predict(self, document_id, document, changed=None, user="anna", overrides=None, **metadata):
        client = Client("", 1, user=user, **metadata)
        body = client.body(document=client.entry(document_id, document, changed)) | (overrides or {})
        reply = self.http.post(f"/{TOKEN}/team/predict", json=body)
        assert reply.status_code == 200, reply.text
        return tuple(sorted(s.annotation for s in suggestions_in(reply.json["document"], client.layer)))

    def run_learner(self):
        from trainer.quick.learner import Learner

        Learner(self.store, self.settings).catch_up()

    def get_task(self, project=1, layer=SPAN):
        return self.store.tasks.find(TaskKey("team", project, layer, "label"))

    def load_documents(self, **task):
        return self.store.documents(self.get_task(**task))

    def load_spans(self, **task):
        return {name: document.spans for name, document in self.load_documents(**task).items()}

    def get_status(self, project=1):
        return next(task for task in self.http.get(f"/{TOKEN}/team/status").json["tasks"] if task["project"] == project)
