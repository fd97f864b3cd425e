"""INCEpTION's side. As in `replay.py`, the clock runs from sending a finished body until the reply has been read."""

import json
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

from benchmarks.speed.texts import Text, replay

_TYPE_SYSTEM = replay.type_system()
_projects = count(1)


class Reply(NamedTuple):
    content: bytes
    seconds: float

    @property
    def suggestions(self) -> int:
        return self.content.count(rb"inception_internal_predicted=\"true\"")


class Task:
    """One recommender, in a project of its own."""

    def __init__(self, url: str, *, relational: bool = False) -> None:
        self.url, self.project, self._relational = url.rstrip("/"), next(_projects), relational
        self._taught: dict[int, Text] = {}
        self._xmi: dict[int, str] = {}
        self.withheld: list[tuple[int, Any]] = []

    def post(self, verb: str, body: bytes, patience: float = 600) -> Reply:
        request = Request(f"{self.url}/{verb}", body, {"Content-Type": "application/json"})
        started = time.perf_counter()
        with urlopen(request, timeout=patience) as reply:
            return Reply(reply.read(), time.perf_counter() - started)

    def question(self, text: Text) -> bytes:
        xmi = text.xmi(spans=self._relational, relations=False, predicting=True)
        return self._body(document=_entry(text.id, xmi))

    def predict(self, text: Text) -> Reply:
        return self.post("predict", self.question(text))

    def lesson(self) -> bytes:
        return self._body(documents=[_entry(*pair) for pair in self._xmi.items()])

    def teach(self, texts: Iterable[Text], *, withhold: bool = False) -> None:
        """Adds to what was taught. It may withhold an eighth of the first texts' spans, for `annotate`."""
        for number, text in enumerate(texts):
            kept_back = text.spans[1::8] if withhold and number < 20 else []
            self.withheld += [(text.id, span) for span in kept_back]
            self._save(replace(text, spans=[span for span in text.spans if span not in kept_back]))
        self.learn()

    def annotate(self) -> None:
        number, span = self.withheld.pop()
        self._save(replace(self._taught[number], spans=[*self._taught[number].spans, span]))

    def remove_annotation(self) -> None:
        text = max(self._taught.values(), key=lambda text: len(text.spans))
        self._save(replace(text, spans=text.spans[:-1]))

    def learn(self) -> float:
        """The seconds from sending `/train` until a new model has answered about a taught document."""
        lesson, question = self.lesson(), self.question(next(iter(self._taught.values())))
        before, started = self.status().get("model_version"), time.perf_counter()
        self.post("train", lesson)
        if (status := self.settle())["error"] or status["model_version"] == before:
            raise RuntimeError(f"No new model was learned: {status}")
        self.post("predict", question)
        return time.perf_counter() - started

    def settle(self) -> dict[str, Any]:
        started = time.monotonic()
        while (status := self.status())["busy"]:
            time.sleep(0.01 + (time.monotonic() - started) / 50)  # Asking takes time from the learner.
        return status

    def status(self) -> dict[str, Any]:
        with urlopen(f"{self.url}/status", timeout=60) as reply:
            return next((task for task in json.load(reply)["tasks"] if task["project"] == self.project), {})

    def _save(self, text: Text) -> None:
        self._taught[text.id], self._xmi[text.id] = text, text.xmi(spans=True, relations=True, predicting=False)

    def _body(self, **fields: object) -> bytes:
        layer = replay.RELATION if self._relational else replay.SPAN
        metadata = {"layer": layer, "feature": replay.FEATURE, "projectId": self.project, "anchoringMode": "tokens"}
        metadata["crossSentence"] = False
        return json.dumps({"typeSystem": _TYPE_SYSTEM, "metadata": metadata, **fields}).encode()


def _entry(number: int, xmi: str) -> dict[str, object]:
    return {"xmi": xmi, "documentId": number, "userId": "curator"}
