"""`init --from`: the settings of a backend, from what it publishes and what its operator chooses."""

import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML

from bridge.backends.survey import KeyPlace, Survey, faults_in, fetch, survey
from bridge.cli.tuning import run
from bridge.config.rest import OpenApiSettings, is_url
from bridge.config.settings import BackendSettings
from bridge.protocol.errors import BridgeError, OperatorError
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.wording import counted, printable

_KEYS = {
    "none": "no key",
    "shared": "one key for all callers, from the environment",
    "caller": "each caller's own key, as X-API-Key",
}
_FAILURES = {
    "default": 'a status other than 2xx; for /tools/run also "ok": false, "success": false or a lone "error"',
    "ok": 'that status, or "ok" not true',
    "code": 'that status, or "code" not 0',
    "other": "that status, or a JMESPath expression of your own",
}
_ERROR_WHEN = {"default": None, "ok": "!ok", "code": "code != `0`"}


@dataclass
class InitOptions:
    """The command's options. None where the operator has not said."""

    source: str
    url: str | None
    key: str | None
    key_env: str
    key_header: str | None
    failure: str | None
    error_when: str | None
    error_message: str | None
    result: str | None
    name_field: str | None
    input_field: str | None
    ca: Path | None


def file_for(options: InitOptions, folder: Path) -> str:
    """Return the text of a configuration file in `folder`."""
    try:
        backend = _backend(options, folder)
    except ValidationError as error:
        first = error.errors()[0]
        raise OperatorError(f"{first['loc'][-1]}: {first['msg'].removeprefix('Value error, ')}") from None
    except (BridgeError, ValueError) as error:
        cause = f" ({error.__cause__})" if isinstance(error.__cause__, OSError) else ""
        raise OperatorError(printable(f"{error}{cause}")) from error
    text, writer = io.StringIO(), YAML()
    writer.width = 4096
    writer.dump({"listen": "127.0.0.1:8080", "backends": {"api": backend}}, text)
    return text.getvalue()


def _backend(options: InitOptions, folder: Path) -> JsonObject:
    source = options.source
    tls = {"tls": {"ca": str(options.ca.absolute())}} if options.ca else {}

    def reading(url: str, headers: dict[str, str]) -> OpenApiSettings:
        return OpenApiSettings.model_validate(
            {"kind": "openapi", "spec": source, "url": url, "headers": headers, **tls}
        )

    home, needed_key = options.url or (source if is_url(source) else "http://localhost"), None
    try:
        document = run(fetch(reading(home, {})))
    except BridgeError as error:
        if error.data in (404, 405):
            raise ValueError(f"{error} Give the URL of its tool list or document, such as /openapi.json.") from error
        if error.data not in (401, 403):
            raise
        if options.key_env not in os.environ:
            raise ValueError(f"{error} Put its key in {options.key_env}; see --key-env and --key-header.") from error
        needed_key = KeyPlace.header(options.key_header or "X-API-Key")
        document = run(fetch(reading(home, {needed_key.name: needed_key.scheme + os.environ[options.key_env]})))

    found = survey(source, document)
    url = options.url or _ask_with_default("Where do calls go?", found.url, "--url")
    faults = faults_in(found, reading(url, {}), document)
    skipped = [name for name, fault in faults.items() if fault]
    click.echo(printable(f"Found {counted(len(faults) - len(skipped), 'tool')}. Calls go to {url}"))
    for name in skipped:
        click.echo(printable(f"  Left out {name}: {faults[name]}"))

    backend: JsonObject = {"kind": found.kind, "url": _literal(url), **tls}
    if found.kind == "openapi":
        backend["spec"] = _literal(source if is_url(source) else os.path.relpath(source, folder))
    else:
        backend |= {"catalog": _literal(source), **_dialect(options, url)}
    backend |= _credentials(options, found, needed_key, backend["url"]) | _replies(options)
    if skipped:
        backend["exclude"] = list(map(_literal, skipped))
    TypeAdapter(BackendSettings).validate_python(backend, context={"folder": folder})
    return backend


def _dialect(options: InitOptions, url: str) -> JsonObject:
    chosen = {"name_field": options.name_field, "input_field": options.input_field}
    if "{name}" not in url:
        chosen["name_field"] = options.name_field or _ask_with_default(
            "Which field of a request names the tool?", "tool_name"
        )
        chosen["input_field"] = options.input_field or _ask_with_default("Which field holds the arguments?", "input")
    return {setting: value for setting, value in chosen.items() if value}


def _credentials(options: InitOptions, found: Survey, needed: KeyPlace | None, url: str) -> JsonObject:
    key = options.key or _choose("Whose key does the backend see?", _KEYS, "--key")
    # A caller's key takes the place of ours in this header alone.
    if needed and (key == "none" or (key == "caller" and needed.name.lower() != "x-api-key")):
        raise ValueError(f"The source needs a key in {needed.name}, which goes with every call too. Use --key shared.")
    settings: JsonObject = {"forward_key": True} if key == "caller" else {}
    if needed or key == "shared":
        place = needed or (KeyPlace.header(options.key_header) if options.key_header else found.key_place)
        value = f"{_literal(place.scheme)}${{{options.key_env}}}"
        if place.in_query:
            settings["url"] = f"{url}{'&' if '?' in url else '?'}{quote(place.name)}={value}"
        else:
            settings["headers"] = {place.name: value}
        if options.key_env not in os.environ:
            click.echo(f"Set {options.key_env} to the backend's key before the next command.")
    return settings


def _replies(options: InitOptions) -> JsonObject:
    error_when = options.error_when
    if not error_when:
        failure = options.failure or _choose("What marks a failure?", _FAILURES, "--failure")
        error_when = _ask("The expression", "--error-when") if failure == "other" else _ERROR_WHEN[failure]
    chosen = {"result": options.result, "error_when": error_when, "error_message": options.error_message}
    return {setting: _literal(value) for setting, value in chosen.items() if value}


def _choose(question: str, choices: dict[str, str], option: str) -> str:
    click.echo("\n".join([question, *(f"  {name:<8} {meaning}" for name, meaning in choices.items())]))
    return _ask("Choose", option, type=click.Choice(list(choices)), default="default" if "default" in choices else None)


def _ask_with_default(question: str, usual: str | None, option: str = "") -> str:
    """A question with a usual answer is asked only on a terminal."""
    return usual if usual and not sys.stdin.isatty() else _ask(question, option, default=usual and printable(usual))


def _ask(question: str, option: str, **how: Any) -> str:
    try:
        return str(click.prompt(question, **how))
    except click.Abort:
        if sys.stdin.isatty():
            raise
        raise OperatorError(f"Nothing was written: answer the question, or give {option}.") from None


def _literal(text: str) -> str:
    """A document's text must not read the environment of whoever loads the file."""
    return text.replace("${", "$${")
