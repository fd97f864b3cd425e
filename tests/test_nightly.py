"""Annotate, retrain, promote, predict, restart: with real processes, and a real Redis and RQ worker."""

import json
import random

import psutil
from msgspec.structs import replace
from redis import Redis

from recommender.documents import Annotation
from tests import toy
from tests.client import RELATION, Client, wait_for
from tests.processes import WELT, Server, environment, free_port, kill_tree

FAST = {"nightly_epochs": 15, "nightly_learning_rate": 3e-3}


def distant_cues(count, seed):
    """A drug's label depends on the far end of its sentence, which only a trained encoder can bring into view."""
    chooser, documents = random.Random(seed), []
    for _ in range(count):
        cue, drug = chooser.choice(["causes", "treats"]), chooser.choice(toy.DRUGS[:3])
        noise = " ".join(chooser.choices(" ".join(toy.FILLERS + toy.DISEASES).replace(".", "").split(), k=8))
        documents.append(toy.document(f"{cue} {noise} {drug} and.", [(drug, cue.upper())]))
    return documents


TAUGHT, UNSEEN = distant_cues(120, seed=0), distant_cues(20, seed=1)


def right(client):
    return sum([s.annotation for s in client.predict(replace(d, spans=()))] == list(d.spans) for d in UNSEEN)


def test_promotes_through_rq_and_serves_the_same_after_a_restart(tiny_encoder, tmp_path, program, started):
    port = free_port()
    redis_url = f"redis://127.0.0.1:{port}"
    with Server(tmp_path, encoder=tiny_encoder, redis_url=redis_url, worker_token="key", **FAST) as server:
        client = Client(server.url(), 1)
        client.train(TAUGHT)
        assert right(client) < 19

        server.welt("retrain", "--no-wait")
        wait_for(lambda: "Redis cannot be reached" in client.status()["nightly"]["detail"])
        started(program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--loglevel", "warning")
        wait_for(lambda: "No worker" in client.status()["nightly"]["detail"])
        Redis.from_url(redis_url).flushall()
        elsewhere = {"data_dir": tmp_path / "elsewhere", "server_url": server.root, "worker_token": "key"}
        mistaken = started(WELT, "worker", env=environment(redis_url=redis_url, **elsewhere | {"worker_token": "old"}))
        wait_for(lambda: "WELT_WORKER_TOKEN" in client.status()["nightly"]["detail"])
        kill_tree(mistaken)
        without_gpu = environment(redis_url=redis_url, device="cuda", **elsewhere) | {"CUDA_VISIBLE_DEVICES": ""}
        started(WELT, "worker", env=without_gpu)
        result = server.welt("retrain")
        assert (result.returncode, "promoted" in result.stdout) == (0, True), result.stdout
        assert client.status()["fine_tuned"]
        assert "The CPU is used instead of the GPU" in client.status()["nightly"]["detail"]
        assert "The CPU is used instead of the GPU" in " ".join(server.welt("models").stdout.split())
        assert right(client) == 20
        assert not (tmp_path / "elsewhere").exists()
        assert "No task has new data" in server.welt("retrain").stdout

        question = replace(UNSEEN[0], spans=())
        before = client.predict(question)
        server.stop()
        server.start()
        assert client.predict(question) == before

        # An encoder that is only as good does not replace the serving one, and a new label does not wait for the night.
        assert "kept. F1" in server.welt("retrain", "--force").stdout
        news = [toy.document(f"We wrote {disease} down.", [(disease, "NEW")]) for disease in toy.DISEASES]
        client.train(TAUGHT + news)
        assert [s.annotation for s in client.predict(replace(news[0], spans=()))] == [Annotation((9, 15), "NEW")]


def test_without_redis_a_child_runs_the_job_and_a_killed_one_is_replaced(tiny_encoder, tmp_path, monkeypatch):
    server = Server(tmp_path, encoder=tiny_encoder, **FAST)
    # Nothing listens at this proxy, so the job fails if it sends anything there.
    proxied = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    monkeypatch.setattr("tests.processes.environment", lambda **settings: environment(**settings) | proxied)
    with server:
        client, small = Client(server.url(), 1), Client(server.url(), 2)
        client.train(TAUGHT)
        small.train(TAUGHT[:3])
        server.welt("retrain", "--no-wait")
        wait_for(lambda: client.status()["nightly"]["state"] == "running")
        children = psutil.Process(server.process.pid).children(recursive=True)
        next(child for child in children if "trainer.nightly.job" in child.cmdline()).kill()

        assert server.welt("retrain").returncode == 0
        assert client.status()["nightly"]["state"] == "promoted"
        assert right(client) == 20
        assert "Too little data" in small.status()["nightly"]["detail"]


def joined_by_distant_cues(count, seed):
    """Both the drug's label and the relation depend on the first word."""
    return [
        replace(
            d,
            spans=(d.spans[0], ending),
            relations=(Annotation(d.spans[0].position + ending.position, d.spans[0].label),),
        )
        for d in distant_cues(count, seed)
        if (ending := Annotation((len(d.text) - 4, len(d.text) - 1), "END"))
    ]


def test_a_joint_head_trains_once_for_both_tasks_and_a_new_label_needs_no_night(tiny_encoder, tmp_path):
    taught, unseen = joined_by_distant_cues(120, seed=0), joined_by_distant_cues(10, seed=1)
    (tmp_path / "welt.toml").write_text('[[tasks]]\nproject = 1\nnightly_model = "spert"\nnightly_weighting = "none"')
    settings = FAST | {"config": tmp_path / "welt.toml", "nightly_epochs": 25}
    with Server(tmp_path, encoder=tiny_encoder, **settings) as server:
        relations, spans = Client(server.url(), 1, RELATION), Client(server.url(), 1)
        for client in (relations, spans):
            client.train(taught)
        output = server.welt("retrain").stdout
        assert {RELATION in line for line in output.splitlines() if "The span task's run trained it" in line} == {True}
        runs = [task["versions"][0]["run"] for task in json.loads(server.welt("models", "--json").stdout)]
        assert [run["record"]["settings"]["model"] for run in runs] == ["spert", "spert"]
        assert runs[0]["record"]["data"] == runs[1]["record"]["data"]
        assert runs[1]["state"] == "promoted", output
        for document in unseen:
            assert [s.annotation for s in spans.predict(replace(document, spans=(), relations=()))] == list(
                document.spans
            )
            assert [s.annotation for s in relations.predict(replace(document, relations=()))] == list(
                document.relations
            )

        news = [toy.document(f"We wrote {disease} down.", [(disease, "NEW")]) for disease in toy.DISEASES]
        spans.train(taught + news)
        assert Annotation((9, 15), "NEW") in [s.annotation for s in spans.predict(replace(news[0], spans=()))]


def test_retrain_and_worker_say_what_they_lack(tmp_path):
    stopped = Server(tmp_path)
    assert "start `welt serve`" in stopped.welt("retrain").stderr
    assert "WELT_REDIS_URL" in stopped.welt("worker").stderr
