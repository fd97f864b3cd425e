"""The schedule and the heartbeat timeout under a clock that jumps."""

import os
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from recommender.server.dispatcher import Dispatcher
from recommender.settings import Settings
from recommender.store.runs import RunState
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT
from tests.data_folder import PRIVATE, publish, teach

DAY_SECONDS = 86400
YEAR_SECONDS = 365 * DAY_SECONDS


class Clock:
    def __init__(self):
        self.wall_time, self.monotonic_time = time.time() + 1, 0

    def advance(self, seconds):
        self.wall_time += seconds
        self.monotonic_time += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    fake_time = SimpleNamespace(time=lambda: clock.wall_time, monotonic=lambda: clock.monotonic_time)
    fake_datetime = SimpleNamespace(
        now=lambda: datetime.fromtimestamp(clock.wall_time), fromtimestamp=datetime.fromtimestamp
    )
    monkeypatch.setattr("recommender.server.dispatcher.time", fake_time)
    monkeypatch.setattr("recommender.store.runs.time", fake_time)
    monkeypatch.setattr("recommender.server.dispatcher.datetime", fake_datetime)
    return clock


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def create_dispatcher(store):
    redis_url = f"unix://{store.folder}/absent.sock"
    return Dispatcher(store, Settings(data_dir=store.folder, redis_url=redis_url), "")


def poll_schedule(dispatcher, store):
    """Return whether the schedule fired."""
    dispatcher.tick()
    has_fired = store.syncs.is_requested(EVERY_PROJECT)
    store.syncs.settle(store.syncs.requested())
    dispatcher.tick()
    return has_fired


def start_run(store):
    task = publish(store, teach(store, [PRIVATE]))
    (run,) = store.runs.request(lambda _: True, force=True)
    return store.runs.claim(run.id, task.data_revision, "tiny")


@pytest.mark.parametrize("restarts_daily", [False, True])
def test_schedule_file_dated_in_future_does_not_stop_nightly_job(store, clock, restarts_daily):
    (path := store.folder / "schedule").touch()
    os.utime(path, (0, clock.wall_time + YEAR_SECONDS))
    dispatcher = create_dispatcher(store)
    assert not poll_schedule(dispatcher, store)
    for _ in range(2):
        clock.advance(DAY_SECONDS + 3600)
        dispatcher = create_dispatcher(store) if restarts_daily else dispatcher
        assert [poll_schedule(dispatcher, store) for _ in range(2)] == [True, False]


def test_clock_that_jumps_ahead_and_back_does_not_stop_nightly_job(store, clock):
    dispatcher = create_dispatcher(store)
    clock.wall_time += YEAR_SECONDS
    assert poll_schedule(dispatcher, store)
    clock.wall_time -= YEAR_SECONDS
    assert not poll_schedule(dispatcher, store)
    clock.advance(DAY_SECONDS + 3600)
    assert poll_schedule(dispatcher, store)


@pytest.mark.parametrize("jump_seconds", [-YEAR_SECONDS, YEAR_SECONDS])
def test_heartbeat_timeout_ignores_clock_jump(store, clock, jump_seconds):
    dispatcher = create_dispatcher(store)
    run = start_run(store)
    dispatcher.tick()
    clock.wall_time += jump_seconds
    for _ in range(2):
        clock.advance(80)
        dispatcher.tick()
        assert store.runs.get(run.id).state == RunState.RUNNING
        store.runs.report(run, RunState.RUNNING, "Training.")
        dispatcher.tick()
    clock.wall_time += jump_seconds
    clock.advance(100)
    dispatcher.tick()
    run = store.runs.get(run.id)
    assert (run.state, run.failures, run.out_of_memory_count) == (RunState.QUEUED, 1, 0)


def test_worker_that_stopped_together_with_server_causes_no_failure(store, clock):
    run = start_run(store)
    dispatcher = create_dispatcher(store)
    dispatcher.tick()
    assert store.runs.get(run.id).state == RunState.RUNNING
    clock.advance(100)
    dispatcher.tick()
    run = store.runs.get(run.id)
    assert (run.state, run.failures) == (RunState.QUEUED, 0)
