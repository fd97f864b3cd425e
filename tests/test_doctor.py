"""`welt doctor` notices each usual mistake, and says what to change."""

import os
import subprocess

import pytest
from click.testing import CliRunner

from recommender.cli import welt
from recommender.model.encoder.device import select_device
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.runs import RunState
from recommender.store.store import Store
from recommender.store.tasks import ServingModel
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import Client, wait_for
from tests.fresh_inception import fresh_inception
from tests.processes import free_port


@pytest.fixture
def doctor(tmp_path):
    """Runs one check, and returns each finding's level and the whole output."""

    def run(check, **settings):
        variables = dict.fromkeys(name for name in os.environ if name.startswith("WELT_"))
        variables |= {f"WELT_{name.upper()}": str(v) for name, v in ({"data_dir": tmp_path} | settings).items()}
        result = CliRunner().invoke(welt, ["doctor", check], env=variables, catch_exceptions=False)
        levels = [line.split()[0] for line in result.stdout.splitlines()]
        assert result.exit_code == ("problem" in levels)
        return levels, result.stdout

    return run


def finds(result, levels, advice=""):
    assert (result[0], advice in result[1]) == (levels.split(), True), result[1]


def test_server(doctor, server):
    finds(doctor("server"), "problem", "start `welt serve`")
    finds(doctor("server", **server.settings), "ok", server.root)
    finds(doctor("server", **server.settings | {"token": "other"}), "problem", "WELT_TOKEN")
    # This check only reads these two addresses.
    finds(doctor("server", **server.settings, public_url="http://my_host.invalid"), "ok problem", "underscore")
    finds(doctor("server", **server.settings, inception_url="http://other.invalid"), "ok warning", "WELT_HOST")
    finds(doctor("server", **server.settings, inception_url="http://localhost:1"), "ok")


def test_predictions_without_training(doctor, server, project):
    Client(server.url(), project).predict(toy.corpus(1)[0])
    (line,) = (line for line in doctor("tasks", **server.settings)[1].splitlines() if f"project {project}," in line)
    assert line.startswith("problem")
    assert "training capability" in line


def test_tasks(doctor, tmp_path):
    finds(doctor("tasks"), "warning", "has not called")
    assert not any(tmp_path.iterdir())
    store = Store(tmp_path)
    task = store.tasks.register(TaskKey("team", 1, "custom.Span", "label"), Shape())
    store.copies.update(task.id, [Copy(CopyKey("a", "", Stage.IMPORTED), toy.corpus(1)[0])])
    store.tasks.publish(store.tasks.get(task.id), ServingModel(3, "encoder", None, {"Drug": 1}))
    finds(doctor("tasks"), "warning", "training capability")
    store.tasks.note_train_request(task.id)
    finds(doctor("tasks"), "ok", "model 3")
    (run,) = store.runs.request(lambda task: True)
    for _ in range(3):
        store.runs.report(store.runs.claim(run.id, 1, "encoder"), RunState.FAILED, "Out of memory.")
    finds(doctor("tasks"), "ok problem", "Out of memory.")
    store.tasks.fail(task, "Learning failed.")
    finds(doctor("tasks"), "problem problem", "Learning failed.")


def test_encoder(doctor, tiny_encoder, tmp_path):
    finds(doctor("encoder", encoder=tiny_encoder), "ok")
    finds(doctor("encoder", encoder=tmp_path), "problem", "WELT_ENCODER")
    (tmp_path / "welt.toml").write_text(f"[[tasks]]\nproject = 3\nencoder = '{tiny_encoder}-missing'")
    finds(doctor("encoder", encoder=tiny_encoder), "ok problem", "-missing")


def test_redis_and_worker(doctor, program, tmp_path):
    finds(doctor("worker"), "ok", "Not needed")
    port = free_port()
    url = f"redis://:hidden@127.0.0.1:{port}"
    finds(result := doctor("redis", redis_url=url), "problem", "WELT_REDIS_URL")
    assert "hidden" not in result[1]
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--requirepass", "hidden"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as redis:
        try:
            wait_for(lambda: doctor("redis", redis_url=url)[0] == ["ok"])
            finds(doctor("worker", redis_url=url), "problem", "start `welt worker`")
        finally:
            redis.kill()


def test_a_driver_that_torch_cannot_use(doctor, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("recommender.model.encoder.device.select_device", select_device.__wrapped__)
    finds(doctor("gpu"), "ok", "processor")
    finds(doctor("gpu", device="cuda"), "problem", "instead of the GPU")
    (tmp_path / "nvidia-smi").touch(mode=0o700)
    finds(doctor("gpu"), "warning", "CUDA 13.0 or newer")
    (tmp_path / "welt.toml").write_text("device = 'cpu'")
    finds(doctor("gpu", device=""), "ok", "WELT_DEVICE is cpu")


def test_inception(doctor, tmp_path):
    finds(doctor("inception"), "warning", "WELT_INCEPTION_URL")
    with fresh_inception() as (port, _):
        account = {"inception_url": f"http://127.0.0.1:{port}", "inception_user": "admin"}
        finds(doctor("inception", **account, inception_password="wrong"), "problem", "ROLE_REMOTE")
        account["inception_password"] = "right"
        finds(doctor("inception", **account), "ok")
        store = Store(tmp_path)
        store.tasks.register(TaskKey("team", 7, "custom.Span", "label"), Shape())
        finds(doctor("inception", **account, inception_suffix="lab"), "ok warning", "ends in /team-lab")
        store.syncs.record("", {7: "It timed out."}, forget_others=True)
        finds(doctor("inception", **account), "ok warning problem", "It timed out.")
    finds(doctor("inception", **account), "problem", "could not be reached")
