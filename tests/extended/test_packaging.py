"""Each way of installing, in a clean environment outside the checkout, ends in a working demo."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.support import provision
from tests.support.demo import use_demo
from tests.support.processes import ROOT, Process, free_port

ANY_PORT = ("--listen", "127.0.0.1:0")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def install(folder, requirement):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--no-compile", requirement, cwd=folder)
    return folder / "venv/bin/mcp-bridge"


async def check_demo(command, folder):
    async with Process(command, "demo", *ANY_PORT, cwd=folder) as demo:
        await use_demo(demo)
        assert await demo.stop() == 0


@pytest.fixture(autouse=True)
def _nothing_from_the_checkout(monkeypatch):
    for name in ("PYTHONPATH", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def clone(tmp_path):
    """The working tree as a fresh clone would have it, uncommitted edits included."""
    folder = tmp_path / "clone"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


async def test_a_wheel_holds_the_whole_package_and_runs_the_demo(clone, tmp_path):
    source = {str(file.relative_to(clone)) for file in (clone / "bridge").rglob("*") if file.is_file()}
    run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == source
    command = install(tmp_path, wheel)
    shutil.rmtree(clone)
    await check_demo(command, tmp_path)
    assert "bridge.yaml" in run(command, "init", cwd=tmp_path)


async def test_an_install_by_git_url_runs_the_demo(clone, tmp_path):
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run("git", *identity, "commit", "--message", "Everything", cwd=clone)
    await check_demo(install(tmp_path, f"git+{clone.as_uri()}"), tmp_path)


async def test_make_demo_works_in_a_fresh_clone_with_runtime_dependencies_only(clone):
    async with Process("make", "demo", f"PYTHON={sys.executable}", f"ARGS={shlex.join(ANY_PORT)}", cwd=clone) as demo:
        await use_demo(demo, timeout=600)
        os.killpg(demo.pid, signal.SIGINT)
        await demo.wait()
    assert not (clone / ".venv/bin/pytest").exists()


def dockerfile():
    """Return each instruction's arguments, in order, by instruction."""
    instructions = {}
    for word, rest in re.findall(r"(?m)^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text().replace("\\\n", " ")):
        instructions.setdefault(word, []).append(rest)
    return instructions


def test_the_image_is_declared_non_root_on_all_interfaces_with_its_data_in_a_volume():
    image = dockerfile()
    assert int(image["USER"][-1].partition(":")[0]) > 0
    assert image["VOLUME"] == ["/data"]
    assert {"BRIDGE_LISTEN=0.0.0.0:8080", "BRIDGE_CONFIG=/data/bridge.yaml"} <= set(image["ENV"][0].split())


async def test_the_dockerfiles_steps_install_a_bridge_that_passes_its_health_check(clone, tmp_path):
    """No Docker engine is needed, so the image itself is not built: its steps run under a temporary root."""
    image = dockerfile()
    source, data = tmp_path / "src", tmp_path / "data"
    source.mkdir()
    data.mkdir()

    def rooted(text):
        return re.sub(r"/opt/bridge|/data", lambda path: f"{tmp_path}{path[0]}", text)

    allowed = (ROOT / ".dockerignore").read_text().split()
    for *names, target in (step.split() for step in image["COPY"] if "--from" not in step):
        for name in names:
            assert f"!{name}" in allowed
            (shutil.copytree if (clone / name).is_dir() else shutil.copy)(clone / name, source / target)
    (version,) = {re.match(r"python:([\d.]+)-", base)[1] for base in image["FROM"]}
    (programs := tmp_path / "base").mkdir()
    (programs / "python").symlink_to(provision.python(version))
    # The base image has no compiler.
    in_base_image = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "CC": "false", "CXX": "false"}
    run("sh", "-c", rooted(image["RUN"][0]), cwd=source, env={**os.environ, **in_base_image})
    assert run(tmp_path / "opt/bridge/bin/python", "--version").startswith(f"Python {version}.")
    shutil.rmtree(source)

    env = dict(pair.split("=") for pair in rooted(image["ENV"][0]).replace("$PATH", os.defpath).split())
    env["BRIDGE_LISTEN"] = f"127.0.0.1:{free_port()}"
    entrypoint = json.loads(image["ENTRYPOINT"][0])
    health_check = ("sh", "-c", image["HEALTHCHECK"][0].partition(" CMD ")[2])

    run(*entrypoint, "init", cwd=data, env=env)
    async with Process(*entrypoint, *json.loads(image["CMD"][0]), cwd=data, env=env) as server:
        await server.expect("listening")
        run(*health_check, env=env)
        assert await server.stop() == 0
    assert (data / "bridge.db").exists()
    async with Process(*health_check, env=env) as failing:
        assert await failing.wait() == 1
    await check_demo(tmp_path / "opt/bridge/bin/mcp-bridge", data)
