"""Reading the configuration file and the environment."""

import pytest

from bridge import config
from bridge.protocol.errors import OperatorError

BACKEND = "backends:\n  center:\n    kind: tools-run\n    url: http://127.0.0.1:9000/tools/run\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "bridge.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config.load(path)

    return load


def test_an_empty_file_gives_the_defaults(load, tmp_path):
    settings = load("")
    assert (str(settings.listen), settings.redis, settings.sessions.ttl) == ("127.0.0.1:8080", None, 7200)
    assert (settings.limits.calls_per_minute, settings.limits.sessions_per_user) == (6000, 1000)
    assert settings.database == f"sqlite:///{tmp_path}/bridge.db"


def test_an_absolute_database_path_is_kept(load):
    assert load("database: sqlite:////data/bridge.db").database == "sqlite:////data/bridge.db"


def test_variables_fill_strings_and_can_add_no_structure(load, monkeypatch):
    monkeypatch.setenv("CENTER_KEY", "a: [b]\n")
    settings = load(BACKEND + '    headers: {X-API-Key: "${CENTER_KEY}", X-Literal: "$${CENTER_KEY}"}')
    assert settings.backends["center"].headers == {"X-API-Key": "a: [b]", "X-Literal": "${CENTER_KEY}"}


def test_bridge_variables_override_the_file_and_unknown_ones_are_ignored(load, monkeypatch):
    monkeypatch.setenv("BRIDGE_NAME", "a: b")
    monkeypatch.setenv("BRIDGE_LISTEN", "[::1]:9")
    monkeypatch.setenv("BRIDGE_ALLOWED_HOSTS", "[a.example.com]")
    monkeypatch.setenv("BRIDGE_PORT", "tcp://192.0.2.1:8080")
    settings = load("name: from-file")
    assert (settings.name, settings.listen, settings.allowed_hosts) == ("a: b", ("::1", 9), ["a.example.com"])


def test_the_file_is_yaml_1_2_however_an_editor_saved_it(load):
    tool = (
        "    tools: {t: {description: 你好, input_schema: {properties: {on: {default: no}, d: {default: 2026-01-02}}}}}"
    )
    loaded = load("\ufeff" + (BACKEND + tool).replace("\n", "\r\n")).backends["center"].tools["t"]
    assert loaded.description == "你好"
    assert loaded.input_schema == {"properties": {"on": {"default": "no"}, "d": {"default": "2026-01-02"}}}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("lisen: x", "lisen: unknown setting. Did you mean `listen`?"),
        ("sessions: {TTL: 1}", "Did you mean `ttl`?"),
        (BACKEND + "    timout: 1", "Did you mean `timeout`?"),
        (BACKEND + "    tools: {t: {inputSchema: {}}}", "Did you mean `input_schema`?"),
        (BACKEND + "    headers: {A: ${KEY}}", "a variable needs quotes"),
        ("listen: 8080", "listen: expected HOST:PORT"),
        ("listen: localhost:99999", "listen: expected HOST:PORT"),
        ("sessions: {ttl: -1}", "sessions.ttl: "),
        ("public_url: example.com", "public_url: expected a URL"),
        ("name: a\nname: b", "line 2: found duplicate key"),
        ("name: [", "line 1"),
        ("a:\n\tb: c", "line 2"),
        ("- a", "top level"),
        ("a: &a [*a]", "refers to itself"),
        ("name: !!python/name:os.getcwd", "line 1"),
        (b"name: \xff\xfe", "UTF-8"),
        ("backends: {center: {url: x}}", "backends.center: `kind` is required"),
        ("backends: {center: {kind: soap}}", "backends.center: `kind` must be one of 'tools-run'"),
        ("backends: {center: {kind: tools-run}}", "backends.center.url: this setting is required"),
        (BACKEND + "    timeout: soon", "backends.center.timeout: "),
        (BACKEND + "    tools: {t: {descripton: x}}", "backends.center.tools.t.descripton: unknown setting"),
        (BACKEND + '    headers: {"bad name": x}', "backends.center.headers.bad name: not a valid header name"),
        (BACKEND + '    headers: {A: "${NOT_SET_ANYWHERE}"}', "backends.center.headers.A: the environment variable"),
    ],
)
def test_a_wrong_file_is_named_with_the_setting_and_the_cause(load, tmp_path, content, expected):
    with pytest.raises(OperatorError) as raised:
        load(content)
    assert str(raised.value).startswith(f"{tmp_path}/bridge.yaml: ")
    assert expected in str(raised.value)


@pytest.mark.parametrize("name", ["center", "openapi", "tools"])
def test_only_a_setting_of_the_same_kind_of_backend_is_suggested(load, name):
    with pytest.raises(OperatorError, match=r"spek: unknown setting\n.*timout: .* `timeout`"):
        load(BACKEND.replace("center", name) + "    spek: api.json\n    timout: 1")


@pytest.mark.parametrize("name", ["bridge.yml", "bridge.yaml.txt"])
def test_a_file_that_was_saved_under_a_similar_name_is_pointed_out(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(OperatorError, match=f"{name} with -c"):
        config.load(tmp_path / "bridge.yaml")


@pytest.mark.parametrize(
    "content", ["secret: hunter2", "secret: hunter2\nsecret: hunter2", BACKEND + '    headers: {A: "hunter2\\nx"}']
)
def test_an_error_does_not_repeat_a_secret(load, content):
    with pytest.raises(OperatorError) as raised:
        load(content)
    assert "hunter2" not in str(raised.value)
