"""Read the configuration file and the environment into checked settings."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bridge.config.explaining import explain
from bridge.config.files import Stamps, noting, read_named, read_noted
from bridge.config.settings import Settings
from bridge.config.yaml import parse_settings
from bridge.protocol.errors import OperatorError

_VARIABLE = re.compile(r"\$(\$?)\{(?:(\w+)|file:([^{}]+))\}")
_SQLITE = "sqlite:///"
# Their variables hold YAML, such as `[a, b]`. The others hold plain text.
_STRUCTURED = {
    name for name, field in Settings.model_fields.items() if not isinstance(field.default, str | tuple | None)
}


def load(path: Path, stamps: Stamps | None = None, *, serving: bool = False, backends: bool = True) -> Settings:
    """Raises OperatorError with the file's name, each wrong setting's path and the cause.

    Each file that is read is noted in `stamps`, even if the loading then fails. A process that is `serving` refuses
    an empty file, which is more likely a failed save than a wish to serve nothing. Without `backends`, that
    section is left unread.
    """
    stamps = {} if stamps is None else stamps
    with noting(stamps):
        return _load(path, serving, backends).read_from(path, stamps)


def _load(path: Path, serving: bool, backends: bool) -> Settings:
    folder = path.absolute().parent
    try:
        written = parse_settings(read_noted(path), serving=serving) or {}
        if serving and not written:
            raise ValueError("the file is empty")
        if not isinstance(written, dict):
            raise ValueError("expected settings such as `name: value` at the top level")
        if not backends:
            written.pop("backends", None)
        values = _expanded(written, (), folder) | _from_environment()
        settings = Settings.model_validate(values, context={"folder": folder})
    except FileNotFoundError as error:
        similar = [it for it in (folder / f"{path.stem}.yml", folder / f"{path.name}.txt") if it.is_file()]
        advice = f"Name {similar[0]} with -c" if similar else "`mcp-bridge init` writes a starter file"
        raise OperatorError(f"{path}: {error.strerror}. {advice}.") from error
    except OSError as error:
        raise OperatorError(f"{path}: {error.strerror}.") from error
    except ValidationError as error:
        raise OperatorError("\n".join(f"{path}: {explain(each)}" for each in error.errors())) from None
    except ValueError as error:
        raise OperatorError(f"{path}: {error}") from error
    if settings.database.startswith(_SQLITE):
        return settings.model_copy(update={"database": _SQLITE + str(folder / settings.database[len(_SQLITE) :])})
    return settings


def _expanded(value: Any, where: tuple[str, ...], folder: Path) -> Any:
    """Replace `${NAME}` and `${file:PATH}` inside parsed strings, where they can add no structure. `$${` is literal."""

    def variable(match: re.Match[str]) -> str:
        escaped, name, file = match.groups()
        if escaped:
            return match[0][1:]
        if file:
            try:
                return read_named(folder / file).decode("utf-8-sig").strip()
            except ValueError as error:
                raise ValueError(f"{'.'.join(where)}: {error}") from error
        if name not in os.environ:
            raise ValueError(f"{'.'.join(where)}: the environment variable {name} is not set")
        return os.environ[name]

    if len(where) > 100:
        raise ValueError(f"{'.'.join(where[:4])}: nested more than 100 levels deep, or refers to itself")
    if isinstance(value, dict):
        return {_key(name): _expanded(item, (*where, _key(name)), folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, (*where, str(index)), folder) for index, item in enumerate(value)]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value


def _key(name: object) -> str:
    return str(name).lower() if isinstance(name, bool) else "null" if name is None else str(name)


def _from_environment() -> dict[str, Any]:
    values = {}
    for name in Settings.model_fields:
        if text := os.environ.get(f"BRIDGE_{name.upper()}", "").strip():
            try:
                values[name] = parse_settings(text) if name in _STRUCTURED else text
            except ValueError as error:
                raise ValueError(f"BRIDGE_{name.upper()}: {error}") from error
    return values
