"""Four clients at work on a real server, its learner, a worker and Redis, any of which can be killed."""

import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from string import ascii_lowercase
from threading import Event, Lock

import psutil
import requests
from msgspec.structs import replace

from recommender.store.runs import RunState
from recommender.store.store import Store
from tests import toy
from tests.client import Client, wait_for
from tests.processes import WELT, Server, environment, free_port, kill_tree

VICTIMS = ("learner", "worker", "request process", "redis", "server")
PROJECTS = range(4)
_POOL = toy.corpus(24)
"""Each project's documents: enough for a nightly run to judge by."""


class Storm:
    """Starts again what Compose would: the server, the worker and Redis. All else must recover by itself."""

    def __init__(self, folder, encoder):
        self._folder, self._port = folder, free_port()
        redis_url = f"redis://127.0.0.1:{self._port}"
        self.server = Server(folder, encoder=encoder, redis_url=redis_url, nightly_epochs=1, cache_mb=16)
        self.kills, self.kills_in_jobs, self.counts, self.bad_replies = Counter(), 0, Counter(), []
        self._annotators = [_Annotator(self, project) for project in PROJECTS]
        self._others, self._working, self._counting = {}, [], Lock()
        self._calm, self._rush = Event(), Event()
        self._trained = cycle(PROJECTS)

    def __enter__(self):
        with ExitStack() as stack:
            self._log = stack.enter_context((self._folder / "others.log").open("ab"))
            self._pool = stack.enter_context(ThreadPoolExecutor(len(PROJECTS)))
            stack.callback(self._end)
            self.server.start()
            self._start_others()
            self.store = Store(self.server.folder)
            for annotator in self._annotators:
                annotator.begin()
            self._wait_for(lambda: all(task.model for task in self.store.tasks.all()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def rage(self, kills, seed=0, on_kill=lambda victim: None):
        """The clients go flat out before each kill, so that it meets requests and an update, and slowly otherwise."""
        self._working = [self._pool.submit(self._keep_working, annotator) for annotator in self._annotators]
        chooser, is_starting = random.Random(seed), False
        for victim in chooser.sample(list(islice(cycle(VICTIMS), kills)), kills):
            if is_starting and chooser.random() < 0.8:  # The other kills come in the middle of the start.
                self._wait_for_new_model()
            is_starting = victim not in self._others
            if victim in self._others:
                self.retrain()
                time.sleep(chooser.uniform(0, 15))
            self._rush.set()
            time.sleep(chooser.uniform(0.2, 1.5))
            self.kills_in_jobs += self._has_job()
            self._kill(victim)
            self.kills[victim] += 1
            self._start_others()
            on_kill(victim)

    def browse(self):
        """One round, all four at once: each asks about texts that nobody has seen, and edits now and then."""
        list(self._pool.map(_Annotator.browse, self._annotators))

    def retrain(self):
        """Asks for a nightly run, of each project in turn."""
        project = next(self._trained)
        self.store.runs.request(lambda task: task.key.project == project)

    def settle(self):
        """Ends the clients' work, and counts what is lost."""
        self._calm.set()
        self._rush.set()
        for working in self._working:
            working.result()
        for annotator in self._annotators:
            for number in range(len(_POOL)):
                annotator.audit(number)

    def check_recovery(self):
        self.settle()
        assert self.counts["acknowledged"] and not self.counts["lost"], self.counts
        assert not self.bad_replies, self.bad_replies  # A half-written model would give a 503.
        self._wait_for(lambda: not any(task.busy for task in self.store.tasks.all()))
        assert [task.error for task in self.store.tasks.all()] == [None] * len(PROJECTS)
        question = replace(toy.corpus(1, seed=99)[0], spans=(), relations=())
        assert all(Client(self.server.url(), project).predict(question) for project in PROJECTS)

    def check_nightly_runs(self):
        """Every run comes to a verdict. Only one that was killed three times needs the next night, as is meant."""
        self._wait_for(lambda: not self.store.runs.all_open())
        failed = {run.task: run.detail for run in self._latest_runs() if run.state == RunState.FAILED}
        assert all("killed" in detail or "server" in detail.lower() for detail in failed.values()), failed
        self.store.runs.request(lambda task: task.id in failed)
        self._wait_for(lambda: not self.store.runs.all_open())
        assert self._latest_runs() and all(run.record for run in self._latest_runs()), self._latest_runs()

    def count(self, what):
        with self._counting:
            self.counts[what] += 1

    def request_process(self):
        return next(iter(psutil.Process(self.server.process.pid).children()), None)

    def learner(self):
        with suppress(psutil.Error):
            family = psutil.Process(self.server.process.pid).children(recursive=True)
            return next((process for process in family if "trainer.quick.learner" in process.cmdline()), None)

    def _keep_working(self, annotator):
        while not self._calm.is_set():
            annotator.ask(annotator.edit())
            self._rush.wait(8)

    def _latest_runs(self):
        return [run for task in self.store.tasks.all() if (run := self.store.runs.latest(task.id))]

    def _has_job(self):
        with suppress(psutil.Error):
            return bool(psutil.Process(self._others["worker"].pid).children())
        return False

    def _wait_for_new_model(self):
        def versions():
            return sum(task.last_version for task in self.store.tasks.all())

        before = versions()
        self._wait_for(lambda: versions() > before)

    def _wait_for(self, condition):
        def is_met():
            self._start_others()
            return condition() or time.sleep(0.2)

        return wait_for(is_met, seconds=1800)  # Jobs yield to all else on a busy machine.

    def _kill(self, victim):
        if victim in self._others:
            kill_tree(self._others[victim])
        elif victim == "server":
            kill_tree(self.server.process)
        else:
            self._wait_for(self.learner if victim == "learner" else self.request_process).kill()
        self._rush.clear()
        if victim == "server":
            self.server.start()

    def _start_others(self):
        commands = {
            "redis": ["redis-server", "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""],
            "worker": [WELT, "worker"],
        }
        for name, command in commands.items():
            if name not in self._others or self._others[name].poll() is not None:
                variables = environment(**self.server.settings) | {"TMPDIR": str(self._folder)}
                self._others[name] = subprocess.Popen(command, env=variables, stdout=self._log, stderr=self._log)

    def _end(self):
        self._calm.set()
        self._rush.set()
        for process in (self.server.process, *self._others.values()):
            kill_tree(process)


class _Annotator:
    """Each document is another user's, so that no later request sends it again and hides a loss."""

    def __init__(self, storm, project):
        self._storm, self._project, self._chooser = storm, project, random.Random(project)
        self._acknowledged, self._turns, self._asked = {}, cycle(range(len(_POOL))), len(_POOL)

    def begin(self):
        for number, document in enumerate(_POOL):
            assert self._train(number, replace(document, spans=document.spans[: 3 + number % 4], relations=()))

    def edit(self):
        """Gives the next document one more annotation or, if it has all six, deletes three."""
        stored = self.audit(number := next(self._turns))
        spans = _POOL[number].spans[: len(stored.spans) + 1 if len(stored.spans) < 6 else 3]
        if self._train(number, edited := replace(stored, spans=spans)):
            self._storm.count("acknowledged")
        return edited

    def audit(self, number):
        """Comes just before the document's next edit, so the last one has had to outlast every kill since."""
        store = self._storm.store
        (task,) = (task for task in store.tasks.all() if task.key.project == self._project)
        stored = next((copy.content for copy in store.copies.read(task.id, str(number))), None)
        expected = self._acknowledged.pop(number, None)
        if stored is None or (expected and (stored.text, stored.spans) != (expected.text, expected.spans)):
            self._storm.count("lost")
        return stored or replace(_POOL[number], relations=())

    def browse(self):
        """Long made-up words fill the caches of words, of pieces and of encodings quickly."""
        words = ["".join(self._chooser.choices(ascii_lowercase, k=14)) for _ in range(240)]
        self.ask(toy.document(" ".join(f"Here {' '.join(words[at : at + 6])}." for at in range(0, len(words), 6))))
        if self._chooser.random() < 0.04:
            self.edit()

    def ask(self, document):
        self._asked += 1
        client = Client(self._storm.server.url(), self._project)
        if self._post(client, "predict", document=client.entry(self._asked, replace(document, spans=()))):
            self._storm.count("predictions")

    def _train(self, number, document):
        client = Client(self._storm.server.url(), self._project, user=f"user-{number}")
        if is_acknowledged := self._post(client, "train", documents=[client.entry(number, document)]):
            self._acknowledged[number] = document
        return is_acknowledged

    def _post(self, client, verb, **fields):
        try:
            reply = client.post(verb, **fields)
        except requests.Timeout:
            self._storm.bad_replies.append(f"/{verb} hung.")
        except requests.RequestException:
            self._storm.count("unanswered")
        else:
            if reply.status_code == {"train": 204, "predict": 200}[verb]:
                return True
            self._storm.bad_replies.append(f"/{verb}: {reply.status_code} {reply.text}")
        return False
