"""Find or install what tests and benchmarks need beyond this package.

Installs go to `.cache/` at the repository root. Each function is idempotent and safe under concurrent callers.
"""

import fcntl
import glob
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

CACHE = (Path(__file__).resolve().parents[2] / ".cache").resolve()
NODE_MAJOR = 26
PYTHON = sysconfig.get_python_version()

# Debian keeps servers off an ordinary user's PATH.
_SERVER_DIRECTORIES = ("/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/lib/postgresql/*/bin")


class ProvisionError(RuntimeError):
    """Something is missing and could not be installed. The message says what to do."""


def program(name: str, debian_package: str) -> Path:
    """Return the path of a system program, installing its Debian package if this user may."""
    if found := _find(name):
        return found
    with _lock("apt"):
        if not _find(name) and (apt := _apt_get()):
            _run(*apt, "update")
            _run(*apt, "install", "-y", "--no-install-recommends", debian_package)
    if found := _find(name):
        return found
    raise ProvisionError(f"{name} is missing. Install it (Debian, Ubuntu: sudo apt-get install {debian_package}).")


def node() -> Path:
    """Return the path of a recent enough Node.js: the one on PATH, else conda-forge's."""
    found = _find("node")
    if found and int(_run(found, "--version").lstrip("v").split(".")[0]) >= NODE_MAJOR:
        return found
    return _from_conda_forge("nodejs", str(NODE_MAJOR)) / "node"


def python(version: str) -> Path:
    """Return the path of that Python, such as 3.15: this one, the one on PATH, else conda-forge's."""
    if version == PYTHON:
        return Path(sys.base_prefix, "bin", f"python{version}")
    # A version manager leaves stubs on PATH for versions that it will not start.
    if (found := _find(f"python{version}")) and not subprocess.run(
        [found, "-V"], capture_output=True, check=False
    ).returncode:
        return found
    return _from_conda_forge("python", version) / "python"


def _from_conda_forge(package: str, version: str) -> Path:
    """Return the directory of the package's programs."""

    def install(directory: Path) -> None:
        micromamba = _find("micromamba")
        if not micromamba:
            raise ProvisionError(f"Install {package} {version}, or micromamba to have it fetched for you.")
        _run(micromamba, "create", "-y", "-p", directory, "-c", "conda-forge", f"{package}={version}")

    return _cached(f"conda-{package}-{version}", [version], install) / "bin"


def npm(name: str, *pinned_packages: str) -> Path:
    """Return a directory whose `node_modules` holds these packages."""

    def install(directory: Path) -> None:
        # npm and install scripts start whichever `node` comes first on PATH.
        path = f"{node().parent}{os.pathsep}{os.environ.get('PATH', '')}"
        command = shutil.which("npm", path=path)
        if not command:
            raise ProvisionError("npm is missing. Install it (Debian, Ubuntu: sudo apt-get install npm).")
        directory.mkdir()
        (directory / "package.json").write_text('{"private": true, "type": "module"}\n')
        _run(command, "install", "--prefix", directory, "--no-audit", "--no-fund", *pinned_packages, PATH=path)

    return _cached(f"npm-{name}", pinned_packages, install)


def python_env(name: str, *requirements: str, version: str = PYTHON) -> Path:
    """Return the interpreter of a virtual environment that holds these requirements."""

    def install(directory: Path) -> None:
        _run(python(version), "-m", "venv", directory)
        if requirements:
            _run(directory / "bin" / "python", "-m", "pip", "install", "--disable-pip-version-check", *requirements)

    return _cached(f"python-{name}", [f"python={version}", *requirements], install) / "bin" / "python"


def _cached(name: str, contents: Sequence[str], install: Callable[[Path], None]) -> Path:
    directory = CACHE / name
    # Written last, so an interrupted install starts over. It holds the path because an install cannot be moved.
    stamp = directory / ".installed"
    wanted = "\n".join([str(directory), *contents])
    with _lock(name):
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(directory, ignore_errors=True)
            print(f"Installing {name}: {' '.join(contents)}", file=sys.stderr, flush=True)
            install(directory)
            stamp.write_text(wanted)
    return directory


@contextmanager
def _lock(name: str) -> Iterator[None]:
    CACHE.mkdir(exist_ok=True)
    (CACHE / ".gitignore").write_text("*\n")
    with (CACHE / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _find(name: str) -> Path | None:
    extra = [match for pattern in _SERVER_DIRECTORIES for match in sorted(glob.glob(pattern), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *extra]))
    return Path(found) if found else None


def _apt_get() -> list[str] | None:
    """Return the command that runs apt-get without a prompt, if there is one."""
    if not shutil.which("apt-get"):
        return None
    command = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=120"]
    if os.geteuid() == 0:
        return command
    if shutil.which("sudo") and subprocess.call(["sudo", "-n", "true"], stderr=subprocess.DEVNULL) == 0:
        return ["sudo", "-n", *command]
    return None


def _run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ProvisionError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout
