"""A mistake in the set-up is one line, said before the model loads."""

import pytest

from fewsight_service.settings import Settings, SettingsError
from fewsight_service.store.urls import open_url
from tests.servers import Service, Valkey, free_port


def complaint(folder, **settings):
    service = Service(folder, checkpoint="never-reached", **settings).launch()
    assert service.process.wait(300) == 2, service.log
    service.stop()
    [line] = service.log.splitlines()
    assert "hunter2" not in line
    return line


def test_a_port_in_use_is_named(tmp_path, service):
    assert f"Port {service.port} is already in use" in complaint(tmp_path, port=service.port)


def test_a_redis_that_would_evict_is_refused(tmp_path):
    with Valkey(tmp_path / "redis", "maxmemory 100mb", "maxmemory-policy allkeys-lru") as redis:
        assert "noeviction" in complaint(tmp_path, redis_url=redis.url)


def test_a_wrong_password_or_url_is_named_but_not_shown(tmp_path, valkey):
    assert "password" in complaint(tmp_path, redis_url=valkey.url.replace("//", "//nobody:hunter2@"))
    assert "redis://HOST" in complaint(tmp_path, redis_url="http://:hunter2@127.0.0.1")


def test_a_wrong_cluster_or_sentinel_password_is_named(tmp_path):
    cluster = ("cluster-enabled yes", f"cluster-port {free_port()}")
    with Valkey(tmp_path / "node", *cluster) as node, Valkey(tmp_path / "watch", sentinel=True) as sentinel:
        for server in (node, sentinel):
            server.client.execute_command("ACL", "SETUSER", "default", ">right")
        url = f"redis+cluster://:hunter2@127.0.0.1:{node.port}"
        assert "refused the user name or password" in complaint(tmp_path, redis_url=url)
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/main?sentinel_password=hunter2"
        assert "refused the sentinel_password" in complaint(tmp_path, redis_url=url)


@pytest.mark.parametrize("option", ["colour=red", "socket_timeout=soon"])
@pytest.mark.parametrize(
    "url",
    [
        "redis://127.0.0.1",
        "unix:///no/socket",
        "redis+cluster://127.0.0.1",
        "redis+sentinel://127.0.0.1/main",
    ],
)
def test_a_bad_url_option_is_named(url, option):
    with pytest.raises(
        SettingsError, match=f"option {option.partition('=')[0]} is unknown, or has a bad value"
    ):
        open_url(f"{url}?{option}", timeout=1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"host": "0.0.0.0"}, "--allow-anonymous"),
        ({"require_redis": True}, "FEWSIGHT_REDIS_URL"),
        ({"api_keys": "a:1,hunter2"}, "FEWSIGHT_API_KEYS: item 2"),
        ({"api_keys": "a}:hunter2"}, "FEWSIGHT_API_KEYS: item 1"),
        ({"api_keys": " "}, "FEWSIGHT_API_KEYS: item 1"),
        ({"api_keys": "a:hunter2,b:hunter2"}, "the same key"),
        ({"max_images": "many"}, "FEWSIGHT_MAX_IMAGES"),
    ],
)
def test_a_bad_setting_is_named_without_its_value(settings, words):
    with pytest.raises(SettingsError) as error:
        Settings.load(**settings)
    assert words in str(error.value)
    assert "hunter2" not in str(error.value)


def test_a_flag_overrides_its_variable_and_sizes_have_units(monkeypatch):
    for name, value in {
        "PORT": "1",
        "DEVICE": "cpu",
        "TENANT_QUOTAS": "a:2MiB",
        "QUOTA_BYTES": "1kB",
    }.items():
        monkeypatch.setenv(f"FEWSIGHT_{name}", value)
    settings = Settings.load(port=2, device=None)
    assert (settings.port, settings.device, settings.quota("a"), settings.quota("b")) == (
        2,
        "cpu",
        2 << 20,
        1000,
    )
