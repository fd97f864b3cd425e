"""A stand-in for INCEpTION's remote API.

Project 0 answers exactly as recorded. Other projects can be changed by a test, and answer in the recorded forms,
with the differences that INCEpTION's source has for `StandIn.version`.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha1
from io import BytesIO
from itertools import count
from threading import Thread
from zipfile import ZipFile

import requests
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from recommender.documents import Document
from tests.client import RELATION, SPAN, to_xmi, type_system

USER, PASSWORD = "remote", "pässword"
CURATOR = "CURATION_USER"
_API = "/api/aero/v1"
_NO_CURATION = "/projects/0/documents/3/curation?format=xmi"
_NO_ANNOTATIONS = "/projects/0/documents/3/annotations/admin?format=xmi"
_NO_DOCUMENT, _NO_PROJECT = "/projects/0/documents/99/annotations", "/projects/99/documents"
_API_STATES = {"ANNOTATION_FINISHED": "ANNOTATION-COMPLETE", "CURATION_FINISHED": "CURATION-COMPLETE"}
_CREATION_TIMES = count(1_700_000_000_000, 1000)


def zipped(files):
    with ZipFile(packed := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def cas_download(document, user):
    return zipped({"TypeSystem.xml": type_system().to_xml(), f"{user}.xmi": to_xmi(document)})


def send_webhook(root, secret, project):
    body = json.dumps({"projectId": project, "documentId": 0, "documentState": "CURATION-COMPLETE"}).encode()
    headers = {"X-AERO-Notification": "DOCUMENT_STATE", "X-AERO-Signature": sha1(secret.encode() + body).hexdigest()}
    return requests.post(f"{root}/webhook", data=body, headers=headers, timeout=30)


@dataclass
class Upload:
    """A document in a project. States are spelled as in an export."""

    name: str
    initial: Document
    state: str = "NEW"
    copies: dict = field(default_factory=dict)
    states: dict = field(default_factory=dict)
    records: list = field(default_factory=list)
    annotator_states: dict = field(default_factory=dict)
    """By user, `annotatorState` where it differs from the state."""
    created: int = field(default_factory=lambda: next(_CREATION_TIMES))

    def annotate(self, user, content, state="FINISHED"):
        self.copies[user], self.states[user], self.state = content, state, "ANNOTATION_IN_PROGRESS"
        self.annotator_states.pop(user, None)
        return self

    def close_as_manager(self, user):
        """The bulk action Close or Finish, on a copy that is in progress."""
        self.states[user], self.annotator_states[user] = "FINISHED", "IN_PROGRESS"
        return self

    def upload_as_complete(self, user, content):
        """Through the remote API."""
        self.annotate(user, content).annotator_states[user] = None
        return self

    def get_annotator_state(self, user):
        state = self.states[user]
        if state == "FINISHED":
            return self.annotator_states.get(user, state)
        return None if state == "NEW" else "IN_PROGRESS"

    def curate(self, content, state="CURATION_FINISHED"):
        self.copies[CURATOR], self.states[CURATOR], self.state = content, "IN_PROGRESS", state
        return self

    def judge(self, user, action, annotation):
        offsets = [len(self.initial.text[:offset].encode("utf-16-le")) // 2 for offset in annotation.position]
        record = dict(zip(("begin", "end", "begin2", "end2"), [*offsets, -1, -1], strict=False))
        record |= {"document_name": self.name, "layer_name": SPAN if len(offsets) == 2 else RELATION}
        record |= {"feature": "label", "label": annotation.label, "user": user, "action": action}
        self.records.append(record | {"timestamp": len(self.records)})
        return self


@dataclass
class Project:
    id: int
    documents: dict = field(default_factory=dict)
    recommenders: list = field(default_factory=list)
    slug: str = ""
    created: int = field(default_factory=lambda: next(_CREATION_TIMES))
    former_annotators: set = field(default_factory=set)
    is_accessible: bool = True
    next_document_id: int = 0

    def add(self, content, *, preannotated=False):
        number, self.next_document_id = self.next_document_id, self.next_document_id + 1
        initial = content if preannotated else Document(content.text, content.sentences, content.tokens)
        self.documents[number] = Upload(f"{number}.{'xmi' if preannotated else 'text'}", initial)
        return self.documents[number]

    def recommend(self, url, layer=SPAN, enabled=True):
        traits = json.dumps({"remoteUrl": url})
        self.recommenders.append({"layerName": layer, "feature": "label", "enabled": enabled, "traits": traits})

    def export(self, manifest, with_xmi, version=(41, 4), deleted_accounts=()):
        uploads, files = self.documents.values(), {}
        omitted_users = {*self.former_annotators, *deleted_accounts, CURATOR} if version < (41, 0) else set()
        manifest = manifest | {
            "created": self.created,
            "application_version": "{}.{}".format(*version),
            "source_documents": [
                {"name": d.name, "state": d.state, "format": d.name.split(".")[1], "created": d.created}
                for d in uploads
            ],
            "annotation_documents": [
                {"name": d.name, "user": user, "state": state, "annotatorState": d.get_annotator_state(user)}
                for d in uploads
                for user, state in d.states.items()
                if user not in omitted_users
            ],
            "learning_records": [record for d in uploads for record in d.records],
            "recommenders": self.recommenders,
        }
        if version < (38, 4):
            del manifest["application_version"]
        omitted_states = ("NEW", "IGNORE") if version < (41, 0) else ("NEW",)
        for upload in uploads:
            files[f"source/{upload.name}"] = upload.initial.text
            for user, content in (upload.copies | {"INITIAL_CAS": upload.initial}).items():
                if upload.states.get(user) in omitted_states or user in omitted_users - {CURATOR}:
                    continue
                folder = "curation" if user == CURATOR else "annotation"
                prefix = "/" if version == (33, 0) else ""
                files[f"{prefix}{folder}_ser/{upload.name}/{user}.ser"] = repr(content)
                if with_xmi:
                    files[f"{prefix}{folder}/{upload.name}/{user}.zip"] = cas_download(content, user)
        return zipped(files | {"exportedproject.json": json.dumps(manifest)})


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class StandIn:
    def __init__(self, samples):
        self.recordings = samples / "inception-41" / "remote-api"
        self._replies = {(reply["get"], reply["status"] == 401): reply for reply in self._lines("replies.jsonl")}
        self._manifest = json.loads(ZipFile(self.recordings / "export.zip").read("exportedproject.json"))
        self.webhooks = self._lines("webhooks.jsonl")
        self.projects, self.imported, self.asked = {}, [], []
        self.version, self.deleted_accounts = (41, 4), set()
        self.intercept = lambda path: None
        """May return a `Response` to give instead."""
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.settings = {"inception_url": self.url, "inception_user": USER, "inception_password": PASSWORD}

    def add_project(self, number):
        return self.projects.setdefault(number, Project(number))

    def export_project(self, project, *, with_xmi):
        return project.export(self._manifest, with_xmi, self.version, self.deleted_accounts)

    def take_downloads(self):
        """How often each XMI download was asked for since the last call."""
        asked, self.asked = self.asked, []
        return Counter(path.removesuffix("?format=xmi") for path in asked if path.endswith("?format=xmi"))

    def recorded(self, path, *, wrong_password=False):
        reply = self._replies[path, wrong_password]
        body = (self.recordings / reply["file"]).read_bytes() if "file" in reply else json.dumps(reply["json"])
        return Response(body, reply["status"], content_type=reply["content-type"])

    def internal_error(self):
        return self.recorded(_NO_CURATION)

    def _answer(self, environ, start_response):
        request = Request(environ)
        self.asked.append(path := request.full_path.rstrip("?").removeprefix(_API))
        return (self.intercept(path) or self._route(request, path))(environ, start_response)

    def _route(self, request, path):
        if not request.path.startswith(_API):
            return Response("<html>Not found</html>", 404)
        if not request.authorization or (request.authorization.username, request.authorization.password) != (
            USER,
            PASSWORD,
        ):
            return self.recorded("/projects", wrong_password=True)
        if path == "/projects/import":
            self.imported.append(request.files["file"].read())
            return _reply(self._describe_project(self.add_project(max(self.projects, default=0) + 1)))
        if path == "/projects":
            accessible = [self._describe_project(p) for p in self.projects.values() if p.is_accessible]
            return _reply(self._replies[path, False]["json"]["body"] + accessible)
        if (path, False) in self._replies:
            return self.recorded(path)
        _, number, *rest = request.path.removeprefix(f"{_API}/").split("/")
        if (project := self.projects.get(int(number))) is None:
            return self.recorded(_NO_PROJECT)
        if not project.is_accessible:
            return Response(status=403)
        match rest:
            case ["export.zip"]:
                return Response(
                    self.export_project(project, with_xmi="format" in request.args), mimetype="application/zip"
                )
            case ["documents"]:
                return _reply(
                    [
                        {"id": n, "name": d.name, "state": _API_STATES.get(d.state, d.state.replace("_", "-"))}
                        for n, d in project.documents.items()
                    ]
                )
            case ["documents", document, *copy] if int(document) in project.documents:
                user, copies = CURATOR if copy == ["curation"] else copy[-1], project.documents[int(document)].copies
                if user in copies and user not in self.deleted_accounts:
                    return Response(cas_download(copies[user], user), mimetype="application/octet-stream")
                return self.recorded(_NO_CURATION if user == CURATOR else _NO_ANNOTATIONS)
        return self.recorded(_NO_DOCUMENT)

    def _describe_project(self, project):
        slug = project.slug or f"project-{project.id}"
        return {"id": project.id, "name": slug, "title": "A project"} | (
            {"slug": slug} if self.version >= (42, 0) else {}
        )

    def _lines(self, name):
        return [json.loads(line) for line in (self.recordings / name).read_text().splitlines()]

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()


def _reply(body):
    return Response(json.dumps({"body": body, "messages": []}), mimetype="application/json")
