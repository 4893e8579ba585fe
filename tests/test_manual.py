"""The README, docs/getting-started.md and docs/configuration.md say what the bridge does, and no link is broken."""

import re
import shlex
import sys
from importlib.resources import files

import pytest

from bridge import __version__, config
from bridge.config.fields import Section
from bridge.config.yaml import parse_yaml
from bridge.core.reload import LIVE
from bridge.database.engine import FORMAT
from tests.support import provision, reference
from tests.support.clients import LATEST
from tests.support.pages import blocks
from tests.support.processes import ROOT, Process, RedisServer, free_port

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# What the page leaves running in other terminals runs in the background here, and `serve` is waited for.
SHELL = """
set -eu
python() { PYTHON "$@" --port 9000 & until curl -s -o /dev/null http://127.0.0.1:9000; do sleep 0.1; done; }
mcp-bridge() {
    case $1 in
    serve) PYTHON -m bridge "$@" & server=$!
        until curl -sf -o /dev/null "http://${3:-127.0.0.1:8080}/readyz"; do kill -0 $server; sleep 0.1; done ;;
    init) PYTHON -m bridge "$@" && cp moved.yaml bridge.yaml ;;
    *) PYTHON -m bridge "$@" ;;
    esac
}
"""


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_somewhere(page):
    for path, fragment in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if fragment:
            assert fragment in map(reference.anchor, re.findall(r"(?m)^#+ (.*)", prose(target))), path


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*\]\(docs/(.*)\)", prose(ROOT / "README.md"))
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_changelog_starts_with_this_release_and_its_database_format():
    _, *sections = prose(ROOT / "CHANGELOG.md").split("\n## ")
    newest = next(section for section in sections if not section.startswith("Unreleased\n"))
    assert newest.startswith(f"{__version__}\n")
    assert f"Database format {FORMAT}." in newest


async def test_the_readmes_example_gives_alice_her_tool(deploy, connect, backend, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hush")
    example = re.sub(r"http://127.0.0.1:900\d", backend.origin, *blocks("../README.md", "yaml"))
    site = await deploy(redis=None, **parse_yaml(example))
    *commands, _ = blocks("../README.md", "sh")[-1].splitlines()
    *_, created = [await site.cli(*shlex.split(line)[1:]) for line in commands]
    assert await (await connect(site, LATEST, created.stdout.strip())).tool_names() == ["text_summary"]


@pytest.mark.timeout(120)
async def test_getting_started_works_from_top_to_bottom(tmp_path, cleanup):
    provision.program("curl", "curl")
    redis = await cleanup.enter_async_context(RedisServer())
    ports = {"6379": redis.port, **{port: free_port() for port in ("8080", "8081", "9000")}}

    def moved(text):
        return re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)

    (shown,) = blocks("getting-started.md", "yaml")
    assert parse_yaml(shown) == parse_yaml(files("bridge.config").joinpath("starter.yaml").read_text("utf-8"))
    (tmp_path / "moved.yaml").write_text(moved(shown) + "linger_seconds: 0.01\n")

    *one_process, replicas, last = blocks("getting-started.md", "sh")
    refused = f"if {last.splitlines()[-1].replace('8081', '8080')}; then exit 1; fi\n"
    script = moved("".join([SHELL, *one_process, refused, "kill $server; wait $server\n", replicas, last]))
    script += "mcp-bridge sessions list\n"
    env = {"PYTHONPATH": str(ROOT), "no_proxy": "*"}
    async with Process(
        "bash", "-c", script.replace("PYTHON", shlex.quote(sys.executable)), cwd=tmp_path, env=env
    ) as shell:
        assert await shell.wait(110) == 0, shell.output
    assert shell.output.count('"sentence_count":2') == 3
    assert shell.output.count("Redis at") == 2
    assert "wrong or revoked" in shell.output


def test_the_variables_do_what_the_page_says(tmp_path, monkeypatch):
    monkeypatch.setenv("REDIS_PASSWORD", "hush")
    for line in blocks("configuration.md", "sh")[0].splitlines():
        monkeypatch.setenv(*shlex.split(line)[1].split("="))
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/bridge").write_text("s" * 32 + "\n")
    (tmp_path / "bridge.yaml").write_text(blocks("configuration.md", "yaml")[0] + "limits: {queue_seconds: 1}")
    settings = config.load(tmp_path / "bridge.yaml")
    assert (settings.redis, settings.secret) == ("redis://:hush@cache:6379/0", "s" * 32)
    assert settings.instructions == "Write ${NAME} for a placeholder."
    assert (settings.listen.host, settings.limits.calls_per_minute, settings.limits.queue_seconds) == (
        "0.0.0.0",
        600,
        10,
    )


def test_the_settings_that_reload_are_listed():
    (row,) = re.findall(r"(?m)^\| (.*) \| Takes effect", prose(reference.PAGE))
    assert set(re.findall(r"`(.*?)`", row)) == LIVE


def test_the_reference_is_up_to_date():
    page = reference.PAGE.read_text("utf-8")
    assert page == reference.updated(page), "Write it again with: python -m tests.support.reference"


def test_every_section_of_the_settings_is_in_the_reference():
    covered = {base for section in reference.HEADINGS for base in section.__mro__}
    sections = [Section]
    for section in sections:
        sections.extend(section.__subclasses__())
        assert section in covered or not section.__annotations__, "Give it a heading in tests/support/reference.py"
