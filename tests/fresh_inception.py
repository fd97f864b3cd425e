"""Stands in for a new INCEpTION: it imports projects, and lists them and their documents."""

import json
from contextlib import contextmanager
from threading import Thread
from zipfile import ZipFile

from flask import Flask, abort, request
from werkzeug.serving import make_server


@contextmanager
def fresh_inception(is_password=lambda password: password == "right"):
    """Yields its port, and the `exportedproject.json` of each import by project id."""
    app, projects, api = Flask(__name__), {}, "/api/aero/v1/projects"

    @app.before_request
    def check_account():
        if request.authorization.username != "admin" or not is_password(request.authorization.password):
            abort(401)

    @app.get(api)
    def list_projects():
        return {"body": [{"id": number, "name": project["slug"]} for number, project in projects.items()]}

    @app.post(f"{api}/import")
    def import_project():
        number = len(projects)
        projects[number] = json.loads(ZipFile(request.files["file"]).read("exportedproject.json"))
        return {"body": {"id": number, "name": projects[number]["slug"]}}

    @app.get(f"{api}/<int:number>/documents")
    def list_documents(number):
        return {"body": [{"id": n} | document for n, document in enumerate(projects[number]["source_documents"], 40)]}

    server = make_server("127.0.0.1", 0, app, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server.port, projects
    finally:
        server.shutdown()
