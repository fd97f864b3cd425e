"""The Docker set-up, as far as it can be checked without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from hashlib import sha1
from zipfile import ZipFile

import bcrypt
import pytest
import requests

from recommender.settings import Settings
from tests.compose import ROOT, Stack, parse_seconds, read_config
from tests.data_folder import run
from tests.fresh_inception import fresh_inception
from tests.processes import WELT, environment, free_port

PROFILE = ("--profile", "inception")


@pytest.fixture
def compose():
    return shutil.which("docker-compose") or pytest.skip("needs docker-compose 2.24 or later on the PATH")


def properties(home):
    return dict(line.split("=", 1) for line in (home / "settings.properties").read_text().splitlines())


def test_exposes_little_with_no_env_file(compose, tmp_path):
    assert "inception" not in read_config(compose, tmp_path)["services"]
    config = read_config(compose, tmp_path, *PROFILE)
    services = config["services"]
    published = {name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s}
    assert published == {"server": ["127.0.0.1"], "inception": ["127.0.0.1"]}
    assert {name for name, s in services.items() if "queue" in s.get("networks", {})} == {"server", "worker", "redis"}
    assert (list(services["redis"]["networks"]), config["networks"]["queue"]["internal"]) == (["queue"], True)
    database_members = {name for name, s in services.items() if "database" in s.get("networks", {})}
    assert database_members == {"inception", "inception-db"}
    assert (list(services["inception-db"]["networks"]), config["networks"]["database"]["internal"]) == (
        ["database"],
        True,
    )
    variables = [variable for s in services.values() for variable in s.get("environment", {}).items()]
    assert not [name for name, value in variables if value and re.search("(TOKEN|PASSWORD|SECRET)$", name)]


def test_only_the_override_asks_for_a_gpu(compose, tmp_path):
    assert "nvidia" not in json.dumps(read_config(compose, tmp_path, *PROFILE))
    worker = read_config(compose, tmp_path, "-f", "docker-compose.gpu.yml")["services"]["worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert worker["environment"]["WELT_DEVICE"] == "cuda"


def test_env_file_gives_worker_proxy_hub_and_device_but_no_server_credential(compose, tmp_path):
    names = [name for name in Settings.model_fields if re.search("(token|password|secret)$", name)]
    credentials = {f"WELT_{name.upper()}": "private" for name in names if name != "worker_token"}
    shared = {
        "HTTPS_PROXY": "http://proxy.example.org:3128",
        "no_proxy": "example.org",
        "HF_ENDPOINT": "https://hub.example.org",
        "HF_HUB_OFFLINE": "1",
        "SSL_CERT_FILE": "/models/authority.pem",
        "WELT_DEVICE": "cpu",
    }
    services = read_config(compose, tmp_path, WELT_SCHEDULE="0 4 * * 6", **credentials, **shared)["services"]
    assert (credentials | shared | {"WELT_SCHEDULE": "0 4 * * 6"}).items() <= services["server"]["environment"].items()
    assert shared.items() <= services["worker"]["environment"].items()
    assert "private" not in services["worker"]["environment"].values()


def test_worker_has_low_cpu_weight_and_time_to_return_its_run(compose, tmp_path):
    services = read_config(compose, tmp_path, *PROFILE)["services"]
    assert {name: s["cpu_shares"] for name, s in services.items() if "cpu_shares" in s} == {"worker": 15}
    assert parse_seconds(services["worker"]["stop_grace_period"]) == 30
    assert "WELT_DEVICE" not in services["worker"]["environment"]


def test_restart_keeps_bundled_connection_and_down_resets_it(compose, tmp_path):
    bundled, plain = (read_config(compose, tmp_path, *options) for options in (PROFILE, ()))
    connection = tmp_path / "data/inception.env"
    with Stack(tmp_path, free_port()) as stack:
        stack.up(bundled, "inception-settings")
        expected = connection.read_text()
        for config in (plain, bundled):
            stack.restart(config)
            assert connection.read_text() == expected
        stack.down()
        stack.up(plain, "reset-connection")
        assert not connection.exists()


def test_bundled_inception_and_mariadb_share_a_generated_password(compose, tmp_path):
    config, home = read_config(compose, tmp_path, *PROFILE), tmp_path / "inception"
    database = config["services"]["inception-db"]["environment"]
    with Stack(tmp_path, free_port()) as stack:
        stack.up(config, "inception")
        stack.restart(config)
        password, root_password = (
            stack.run("inception-db", "cat", database[name]).stdout
            for name in ("MARIADB_PASSWORD_FILE", "MARIADB_ROOT_PASSWORD_FILE")
        )
    assert len(password) == len(root_password) == 32 and password != root_password
    assert properties(home)["database.url"].startswith(
        f"jdbc:mariadb://inception-db:3306/{database['MARIADB_DATABASE']}?"
    )
    assert properties(home)["database.username"] == database["MARIADB_USER"]
    assert properties(home)["database.password"] == password
    assert password not in stack.log("inception-settings")


@pytest.mark.parametrize("has_properties", [True, False])
def test_existing_embedded_database_stays_in_use(tmp_path, monkeypatch, has_properties):
    monkeypatch.setenv("WELT_INCEPTION_URL", "http://127.0.0.1:1")
    home = tmp_path / "inception"
    (tmp_path / "data").mkdir()
    arguments = "prepare-inception", home, "--env-file", tmp_path / "connection"
    if has_properties:
        run(tmp_path / "data", *arguments)
    (home / "db").mkdir(parents=True)
    result = run(tmp_path / "data", *arguments, "--database-url", "jdbc:mariadb://inception-db/inception")
    assert "keeps its embedded database" in result.output
    assert not [name for name in properties(home) if name.startswith("database.")]
    assert (home / "mariadb/password").exists()  # Without it the database's container would not start.


def test_java_is_main_process_of_bundled_inception(compose, tmp_path, started):
    service = read_config(compose, tmp_path, *PROFILE)["services"]["inception"]
    assert (service["user"], service["init"]) == ("2000:2000", True)
    (java := tmp_path / "java").write_text('#!/bin/sh\necho $$ "$@" > arguments\n')
    java.chmod(0o700)
    variables = service["environment"] | {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    process = started(*(argument.replace("$$", "$") for argument in service["command"]), cwd=tmp_path, env=variables)
    assert process.wait(60) == 0
    pid, *arguments = (tmp_path / "arguments").read_text().split()
    assert (int(pid), arguments[0], arguments[-2:]) == (process.pid, "-Xmx3g", ["-jar", "inception-app-standalone.jar"])
    assert "-Dinception.home=/export" in arguments


def test_services_work_together(compose, program, tiny_encoder, tmp_path):
    program("redis-server")
    shutil.copytree(tiny_encoder, tmp_path / "models/tiny")
    settings = {"WELT_PORT": free_port(), "WELT_ENCODER": "/models/tiny", "WELT_NIGHTLY_EPOCHS": 1}
    bundled, plain = (read_config(compose, tmp_path, *options, **settings) for options in (PROFILE, ()))

    def is_password(password):
        hashed = properties(tmp_path / "inception")["security.default-admin-password"]
        return bcrypt.checkpw(password.encode(), hashed.removeprefix("{bcrypt}").encode())

    with fresh_inception(is_password) as (port, projects), Stack(tmp_path, port) as stack:
        stack.up(bundled, "worker")
        for _ in range(2):
            stack.up(bundled, "starter")
        assert len(projects) == 1
        remote_url = json.loads(projects[0]["recommenders"][0]["traits"])["remoteUrl"]
        assert [task["project"] for task in requests.get(f"{remote_url}/status", timeout=30).json()["tasks"]] == [0, 0]
        assert remote_url not in stack.log("server") + stack.log("starter")
        doctor = stack.run("server", "welt", "doctor", "server", "tasks", "redis", "worker", "inception").stdout
        assert [line.split()[0] for line in doctor.splitlines()] == ["ok"] * 6, doctor

        hook, body = properties(tmp_path / "inception"), b'{"projectId": 0}'
        signature = sha1(hook["webhooks.globalHooks[0].secret"].encode() + body).hexdigest()
        headers = {"X-AERO-Signature": signature, "X-AERO-Notification": hook["webhooks.globalHooks[0].topics[0]"]}
        assert requests.post(hook["webhooks.globalHooks[0].url"], body, headers=headers, timeout=30).ok

        assert (stack.stop("worker"), stack.stop("server")) == (0, 0)
        assert not stack.is_healthy("server")
        stack.down()
        stack.up(plain, "worker")
        assert "Not connected" in stack.run("server", "welt", "doctor", "inception").stdout
        retrained = stack.run("server", "welt", "retrain")
        assert (retrained.returncode, "Retraining 2" in retrained.stdout) == (0, True), retrained.stdout
        assert [file.name for file in (tmp_path / "worker-credential").glob("[!.]*")] == ["worker_token"]
        assert not any((tmp_path / "homes/worker").iterdir())

        stack.stop("redis")
        assert not stack.is_healthy("redis")
        assert not stack.is_healthy("worker")


def test_inceptions_settings_are_escaped_and_written_once(tmp_path):
    command = [WELT, "prepare-inception", tmp_path, "--env-file", tmp_path / "connection"]
    (data_directory := tmp_path / "data").mkdir()
    for secret in ("a\\é", "later"):
        variables = environment(data_dir=data_directory, inception_url="http://127.0.0.1:1", webhook_secret=secret)
        subprocess.run(command, env=variables, check=True)
        assert properties(tmp_path)["webhooks.globalHooks[0].secret"] == r"a\u005c\u00e9"


def test_what_the_image_copies_builds_the_whole_package(tmp_path):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    for name in copied:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=tmp_path, check=True)
    packed = ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    data = {str(file.relative_to(ROOT)) for file in ROOT.glob("typesystems/[!_]*/**/*.*")}
    assert data and data <= set(packed)
