import itertools
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests import toy
from tests.processes import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"
_projects = itertools.count(1000)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the corpora and INCEpTION samples in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def samples(shared):
    return shared / "inception-samples"


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return toy.write_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def encoder(tiny_encoder, tmp_path_factory):
    from recommender.model.encoder.frozen import FrozenEncoder
    from recommender.model.encoder.pretrained import Encoder
    from recommender.store.cache import BlobCache

    return FrozenEncoder(Encoder(str(tiny_encoder)), BlobCache(tmp_path_factory.mktemp("cache"), 256))


@pytest.fixture(scope="session")
def server(tiny_encoder, tmp_path_factory):
    """A running `welt serve` that tests share. Each keeps to its own `project`."""
    with Server(tmp_path_factory.mktemp("server"), encoder=tiny_encoder, max_body_mb=16) as running:
        yield running


@pytest.fixture
def project():
    return next(_projects)


@pytest.fixture(scope="session")
def program():
    """Finds a program that tests need. Without it they skip, except in CI, which must install it."""

    def find(name):
        if not shutil.which(name):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name} on the PATH")
        return shutil.which(name)

    return find


@pytest.fixture
def started():
    """Starts a process that ends with the test."""
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
            stack.callback(process.terminate)
            return process

        yield start
