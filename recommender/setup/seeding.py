"""First models for an uploaded starter. INCEpTION asks for suggestions before it sends anything to learn from."""

import time

from recommender.errors import WeltError
from recommender.setup.running_server import RunningServer
from recommender.setup.starter import FEATURE, Starter
from recommender.sync.client import RemoteDocument
from recommender.uima.reading import NOBODY


def seed(
    server: RunningServer, token: str, endpoint: str, starter: Starter, project: int, documents: list[RemoteDocument]
) -> None:
    """Sends the examples as INCEpTION will, unopened and under its ids, and returns when their models serve."""
    examples = [
        {"xmi": starter.examples[document.name], "documentId": document.id, "userId": NOBODY}
        for document in documents
        if document.name in starter.examples
    ]
    type_system = starter.type_system.to_xml()
    for layer in starter.layers:
        metadata = {"layer": layer["name"], "feature": FEATURE, "projectId": project}
        server.train(token, endpoint, {"typeSystem": type_system, "metadata": metadata, "documents": examples})
    while True:
        tasks = [task for task in server.status(token, endpoint)["tasks"] if task["project"] == project]
        if not any(task["busy"] for task in tasks):
            break
        time.sleep(0.5)
    if error := next((task["error"] for task in tasks if task["error"]), None):
        raise WeltError(f"The project is imported, but has no model yet; the server tries again every minute. {error}")
