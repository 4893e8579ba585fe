"""`init --from` writes a file that works as it is, and so does the example in config/."""

import json

import pytest
from aiohttp import web

from bridge import config
from bridge.config.yaml import parse_yaml
from tests.support.backend import Backend
from tests.support.clients import LATEST
from tests.support.deployment import run_cli
from tests.support.processes import ROOT

TOOLS = {"data": [{"name": "add", "parameters": {"a": {"type": "integer"}}}]}
API = {
    "openapi": "3.1.0",
    "servers": [{"url": "/v1"}],
    "paths": {"/pets": {"get": {"operationId": "pets"}, "trace": {}}},
    "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
}
USUAL = "--key", "none", "--failure", "default"


def serving(value, key=None):
    async def serve(call):
        return web.json_response(value, status=200 if key in (None, call.headers.get("X-API-Key")) else 401)

    return serve


@pytest.fixture
async def service(cleanup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BACKEND_KEY", raising=False)
    service = await cleanup.enter_async_context(Backend())
    service.handlers |= {"/tools": serving(TOOLS), "/locked": serving(TOOLS, "ours"), "/openapi.json": serving(API)}
    return service


@pytest.fixture
def written(tmp_path):
    return lambda: parse_yaml((tmp_path / "bridge.yaml").read_bytes())["backends"]


async def test_a_tool_list_with_the_questions_answered(service, written, deploy, connect):
    dialect = "--name-field", "name", "--input-field", "payload", "--result", "data"
    await run_cli("init", "--from", f"{service.origin}/tools", *dialect, stdin="caller\ncode\n")
    await run_cli("check")
    site = await deploy(redis=None, backends=written())
    client = await connect(site, LATEST, account := await site.account())
    service.handlers["/tools/run"] = serving({"code": 0, "data": 3})
    assert (await client.call("add", {"a": 1})).text == "3"
    assert json.loads(service.calls[-1].body) == {"name": "add", "payload": {"a": 1}}
    assert service.calls[-1].headers["X-API-Key"] == account.key
    service.handlers["/tools/run"] = serving({"code": 7, "message": "no stock"})
    assert "no stock" in (await client.call("add")).failure


async def test_enter_chooses_the_default_sign_of_failure(service, written):
    await run_cli("init", "--from", f"{service.origin}/tools", stdin="none\n\n")
    assert "error_when" not in written()["api"]


async def test_an_openapi_document_with_options(service, written, deploy, connect, monkeypatch):
    said = await run_cli("init", "--from", f"{service.origin}/openapi.json", "--key", "shared", "--failure", "default")
    assert all(words in said.output for words in ("Found 1 tool.", "Left out trace_pets", "Set BACKEND_KEY"))
    monkeypatch.setenv("BACKEND_KEY", "ours")
    await run_cli("check")
    await (await connect(await deploy(redis=None, backends=written()), LATEST)).call("pets")
    assert (service.calls[-1].request.path, service.calls[-1].headers["Authorization"]) == ("/v1/pets", "Bearer ours")


async def test_a_key_is_sent_only_to_a_source_that_asks_and_is_never_written(service, written, monkeypatch, tmp_path):
    locked = "init", "--from", f"{service.origin}/locked", "--failure", "ok", "--key"
    assert "Put its key in BACKEND_KEY" in (await run_cli(*locked, "shared", status=1)).output
    monkeypatch.setenv("BACKEND_KEY", "ours")
    assert "--key shared" in (await run_cli(*locked, "none", status=1)).output
    await run_cli(*locked, "shared")
    assert written()["api"]["headers"] == {"X-API-Key": "${BACKEND_KEY}"}
    await run_cli("init", "--from", f"{service.origin}/tools", *USUAL, "-c", tmp_path / "open.yaml")
    assert "X-API-Key" not in service.calls[-1].headers


async def test_a_file_is_found_from_the_configuration_and_cannot_read_the_environment(service, tmp_path):
    (tmp_path / "api.json").write_text(json.dumps(API | {"servers": [{"url": f"{service.origin}/${{HOME}}"}]}))
    (tmp_path / "etc").mkdir()
    await run_cli("init", "--from", "api.json", *USUAL, "-c", "etc/bridge.yaml")
    settings = config.load(tmp_path / "etc/bridge.yaml").backends["api"]
    assert settings.url == f"{service.origin}/${{HOME}}"
    assert settings.spec.location == str(tmp_path / "etc/../api.json")


@pytest.mark.parametrize(
    ("document", "options", "cause"),
    [
        (TOOLS, ("--failure", "ok"), "give --key"),
        (TOOLS, ("--key", "none"), "give --failure"),
        (TOOLS, ("--key", "none", "--error-when", "code != 0"), "backticks"),
        (TOOLS, (*USUAL, "--url", "localhost/run"), "url: expected a URL"),
        ({"swagger": "2.0"}, USUAL, "Swagger 2.0"),
        ({"hello": "world"}, USUAL, "No array of tools"),
    ],
)
async def test_nothing_is_written_without_a_usable_source_and_both_choices(service, tmp_path, document, options, cause):
    service.handlers["/source"] = serving(document)
    assert cause in (await run_cli("init", "--from", f"{service.origin}/source", *options, status=1)).stderr
    assert not list(tmp_path.iterdir())


async def test_the_example_file_serves_every_backend(service, deploy, connect, monkeypatch):
    monkeypatch.setenv("CENTER_KEY", "center-key")
    monkeypatch.setenv("SHOP_SECRET", "shop-secret")
    example = ROOT / "config" / "bridge.example.yaml"
    assert config.load(example).name == "tool-center"
    text = example.read_text()
    for port in range(9000, 9004):
        text = text.replace(f"http://127.0.0.1:{port}/", f"{service.origin}/")
    client = await connect(await deploy(redis=None, backends=parse_yaml(text)["backends"]), LATEST)
    assert await client.tool_names() == ["get_order", "pets", "platform_add", "text_summary"]
