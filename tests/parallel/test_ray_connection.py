"""What is in place when Ray is started. `ray.init` is a stand-in throughout, so nothing starts."""

import os
import site
from pathlib import Path

import pytest

import dxonnx
from dxonnx.errors import ConfigError
from dxonnx.parallel.ray_connection import connection
from tests.support import builders


@pytest.fixture
def ray(monkeypatch, tmp_path):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    return ray


def bootstrap_file():
    return Path("~/ray_bootstrap_config.yaml").expanduser()


@pytest.mark.parametrize("address", ["local", "auto"])
def test_the_guard_is_in_place_before_a_head_starts(ray, monkeypatch, address):
    seen = {}

    def init(address, **options):
        seen.update(os.environ, address=address, file=bootstrap_file(), **options)
        seen["open_to_the_network"] = ray._private.ray_constants.ENABLE_RAY_CLUSTER
        raise ConnectionError("this is a stand-in")

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(ConfigError, match="stand-in"):
        dxonnx.fuzz(builders.twins(4, 8, 3), builders.rows(4, 4), steps=1, ray=address)
    # The file outlasts a start that broke off, since parts of the head may be running.
    assert seen["file"].read_text() == "{}" and not list(Path.home().iterdir())
    assert seen["RAY_USAGE_STATS_ENABLED"] == seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert (seen["address"], seen["_node_ip_address"], seen["resources"]) == ("local", "127.0.0.1", {"TPU": 0})
    assert not (seen["include_dashboard"] or seen["open_to_the_network"])
    assert seen["PYTHONUSERBASE"] == site.getuserbase()


def test_the_guard_stops_rays_own_code_and_leaves_nothing_behind(ray, monkeypatch):
    usage = pytest.importorskip("ray._common.usage.usage_lib")
    asked, files, there_at_shutdown = [], [], []
    monkeypatch.setattr(usage, "get_cloud_from_metadata_requests", lambda: asked.append("asked") or "unknown")

    def init(*_, **__):
        os.environ["SET_BY_RAY"] = "1"
        files.append(bootstrap_file())
        usage.get_cluster_config_to_report(str(files[-1]))

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda: there_at_shutdown.append(files[0].exists()))
    before = dict(os.environ)
    with connection(ray, "local"):
        assert dict(os.environ) == before
    assert not asked and there_at_shutdown == [True] and not files[0].parent.exists()
    assert dict(os.environ) == before and ray._private.ray_constants.ENABLE_RAY_CLUSTER
    usage.get_cluster_config_to_report(str(bootstrap_file()))
    assert asked, "Ray no longer asks at this place: read its source again"


def test_a_lost_connection_starts_no_head(ray, monkeypatch):
    """Ray's calls start a head wherever they find no connection, as here, where the stand-in has made none."""
    addresses = []
    monkeypatch.setattr(ray, "init", lambda address=None, **_: addresses.append(address))
    with connection(ray, "127.0.0.1:1"):
        ray._private.auto_init_hook.auto_init_ray()
    assert addresses == ["127.0.0.1:1"] and ray._private.auto_init_hook.enable_auto_connect


@pytest.mark.parametrize(
    ("error", "tries", "message"),
    [
        (
            ConnectionAbortedError("Failure:\nTraceback:\n  line\nOSError: no room.\n"),
            4,
            "4 connections: OSError: no room.",
        ),
        (ConnectionError("ray client connection timeout"), 1, "can't be reached at ray://head:1: ray client"),
    ],
)
def test_only_a_head_that_answers_is_tried_again(ray, monkeypatch, error, tries, message):
    addresses = []

    def init(address, **_):
        addresses.append(address)
        raise error

    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(ConfigError, match=message), connection(ray, "ray://head:1"):
        pass
    assert addresses == ["ray://head:1"] * tries
