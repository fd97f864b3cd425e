"""`welt worker` with a real Redis and the server's routes. A scripted process stands in for training."""

import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

import psutil
import pytest
import torch
from redis import RedisError
from rq import Worker
from werkzeug.serving import make_server

from recommender.jobs import connect_queue
from recommender.server.dispatcher import Dispatcher
from recommender.settings import Settings
from recommender.store.runs import RunState
from tests.client import wait_for
from tests.data_folder import PRIVATE, http_client, publish, teach
from tests.processes import environment, free_port, kill_tree
from trainer.nightly.training_process import create_failure_report

WORKER_SCRIPT = """
import sys
from recommender import jobs
jobs.HEARTBEAT_SECONDS, jobs.PROGRESS_TIMEOUT_SECONDS = 1, float(sys.argv[1])
from recommender.cli import welt
from trainer.nightly import job
job.TRAINING_MODULE = "tests.scripted_training"
welt(["worker"])
"""


class Cluster(ExitStack):
    """Redis, the worker routes, a dispatcher and one queued run."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self._redis_port = directory, free_port()
        self._options = {"redis_url": f"redis://127.0.0.1:{self._redis_port}", "worker_token": "key"}
        client, self.store = http_client(directory / "data", **self._options)
        server = make_server("127.0.0.1", 0, client.application, threaded=True)
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        self._server_url = f"http://127.0.0.1:{server.port}"
        self.queue = connect_queue(self._options["redis_url"])
        self.task = publish(self.store, teach(self.store, [PRIVATE]))
        self.dispatcher = Dispatcher(self.store, Settings(data_dir=self.store.folder, **self._options), "")
        self.set_action("train")
        self.start_redis()
        self.request_run()

    def request_run(self):
        self.store.runs.request(lambda _: True, force=True)

    def set_action(self, action):
        (self.directory / "script").write_text(action)

    def start_redis(self):
        options = ["--bind", "127.0.0.1", "--port", str(self._redis_port), "--save", ""]
        self.redis = self._start_process(["redis-server", *options])
        wait_for(lambda: self.list_workers() is not None)

    def start_worker(self, progress_timeout_seconds=600):
        variables = environment(data_dir=self.directory / "none", server_url=self._server_url, **self._options)
        variables |= {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "TMPDIR": str(self.directory),
            "TRAINING_SCRIPT": str(self.directory / "script"),
        }
        return self._start_process([sys.executable, "-c", WORKER_SCRIPT, str(progress_timeout_seconds)], env=variables)

    def list_workers(self):
        with suppress(RedisError):
            return [worker.pid for worker in Worker.all(queue=self.queue)]

    def read_log(self):
        return (self.directory / "log").read_text()

    def wait_for_run(self, state, detail="", *, dispatch=True):
        def find_run():
            if dispatch:
                self.dispatcher.tick()
            run = self.store.runs.latest(self.task.id)
            return run.state == state and detail in run.detail and run

        return wait_for(find_run)

    def wait_for_training(self):
        run = self.wait_for_run(RunState.RUNNING, "pid=")
        return psutil.Process(int(re.search(r"pid=(\d+)", run.detail)[1]))

    def _start_process(self, command, **options):
        with (self.directory / "log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.directory, **options)
        self.callback(kill_tree, process)
        return process


@pytest.fixture
def cluster(tmp_path, program):
    program("redis-server")
    with Cluster(tmp_path) as cluster:
        yield cluster


def test_worker_outlives_redis_outage_and_flush(cluster):
    worker = cluster.start_worker()
    cluster.wait_for_training()
    cluster.queue.connection.flushall()
    wait_for(lambda: cluster.list_workers() == [worker.pid])

    kill_tree(cluster.redis)
    wait_for(lambda: "the job continues without it" in cluster.read_log())
    cluster.set_action("finish")
    assert cluster.wait_for_run(RunState.KEPT).attempt == 1
    wait_for(lambda: "reconnects" in cluster.read_log())
    cluster.start_redis()
    wait_for(lambda: cluster.list_workers() == [worker.pid])

    cluster.queue.connection.flushall()
    wait_for(lambda: cluster.list_workers() == [worker.pid])
    cluster.request_run()
    assert cluster.wait_for_run(RunState.KEPT).attempt == 1

    kill_tree(cluster.redis)
    worker.terminate()
    assert worker.wait(60) == 0


@pytest.mark.parametrize("signals_all_processes", [False, True], ids=["compose", "systemd"])
def test_sigterm_requeues_run_without_failure(cluster, signals_all_processes):
    worker = cluster.start_worker()
    training = cluster.wait_for_training()
    for process in [worker, training.parent(), training] if signals_all_processes else [worker]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    assert worker.wait(60) == 0
    run = cluster.wait_for_run(RunState.QUEUED, "worker was stopped", dispatch=False)
    assert (run.failures, run.out_of_memory_count) == (0, 0)
    assert (training.is_running(), cluster.list_workers()) == (False, [])
    assert not list(cluster.directory.glob("welt-scratch-*"))


def test_sigint_lets_job_finish(cluster):
    worker = cluster.start_worker()
    cluster.wait_for_training()
    worker.send_signal(signal.SIGINT)
    wait_for(lambda: "warm shut down" in cluster.read_log())
    cluster.set_action("finish")
    assert worker.wait(60) == 0
    assert cluster.wait_for_run(RunState.KEPT).attempt == 1


def test_only_out_of_memory_halves_batch_size(cluster):
    cluster.start_worker()
    cluster.wait_for_training().send_signal(signal.SIGUSR1)
    cluster.wait_for_run(RunState.QUEUED, f"exit status {-signal.SIGUSR1}", dispatch=False)
    cluster.wait_for_run(RunState.RUNNING, "halvings=0")
    cluster.wait_for_training().kill()
    cluster.wait_for_run(RunState.QUEUED, "memory", dispatch=False)
    assert cluster.wait_for_run(RunState.RUNNING, "halvings=1").failures == 2


def test_job_without_progress_is_killed_and_worker_takes_next_attempt(cluster):
    cluster.start_worker(progress_timeout_seconds=4)
    training = cluster.wait_for_training()
    wait_for(lambda: time.time() - training.create_time() > 6)
    assert cluster.wait_for_run(RunState.RUNNING).attempt == 1  # Progress restarts the timeout.
    cluster.set_action("hang")
    run = cluster.wait_for_run(RunState.QUEUED, "no progress", dispatch=False)
    assert (run.failures, run.out_of_memory_count, training.is_running()) == (1, 0, False)
    cluster.set_action("finish")
    assert cluster.wait_for_run(RunState.KEPT).attempt == 2


def test_allocation_errors_and_no_others_count_as_out_of_memory():
    with pytest.raises(RuntimeError) as cpu_error:
        torch.empty(2**60, dtype=torch.uint8)
    allocation_errors = [cpu_error.value, MemoryError(), torch.OutOfMemoryError("CUDA out of memory.")]
    other_errors = [RuntimeError("CUDA error: an illegal memory access was encountered"), KeyError("out of memory")]
    assert all(create_failure_report(error).is_out_of_memory for error in allocation_errors)
    assert not any(create_failure_report(error).is_out_of_memory for error in other_errors)
