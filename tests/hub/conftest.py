import os
from pathlib import Path

import pytest
from hub_client import FILES, NAME, Client
from mock_hub import MockHub


@pytest.fixture
def storage():
    """Where the hub redirects large files: the same host, another port."""
    with MockHub() as server:
        yield server


@pytest.fixture
def hub(storage):
    with MockHub() as server:
        server.storage = storage
        server.publish(NAME, FILES)
        yield server


@pytest.fixture
def client(hub, tmp_path):
    build = Path(os.environ.get("MINF_BUILD", Path(__file__).parents[2] / "build"))
    home = tmp_path / "home"
    home.mkdir()
    return Client(build / "bin/hub_driver", home, hub.url)
