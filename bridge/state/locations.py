"""Read the `redis` URL. No message here repeats any of it but an option's name, since it may hold a password."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Connection, SSLConnection, UnixDomainSocketConnection
from redis.asyncio.connection import AbstractConnection

from bridge.protocol.errors import OperatorError

type HostPort = tuple[str, int]

_KINDS: dict[str, type[AbstractConnection]] = {
    "redis": Connection,
    "rediss": SSLConnection,
    "redis+sentinel": Connection,
    "rediss+sentinel": SSLConnection,
    "unix": UnixDomainSocketConnection,
}
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_FORMS = (
    "expected redis://USER:PASSWORD@HOST:PORT/DB, rediss:// for TLS, unix:///PATH, or "
    "redis+sentinel://HOST:PORT,HOST:PORT/SERVICE/DB. In a password, percent-encode / ? # [ ] and %"
)


@dataclass(frozen=True, repr=False)
class Location:
    kind: type[AbstractConnection]
    # Keywords for a connection to Redis, and for one to a sentinel.
    options: dict[str, Any]
    sentinel_options: dict[str, Any]
    # Of Redis, or of the sentinels that watch `service`.
    addresses: list[HostPort]
    service: str | None
    description: str


def locate(url: str) -> Location:
    try:
        return _parse(url.strip())
    except ValueError:
        raise OperatorError(f"redis: {_FORMS}.") from None


def _parse(url: str) -> Location:
    scheme, _, rest = url.partition("://")
    kind, watched = _KINDS.get(scheme.lower()), scheme.lower().endswith("+sentinel")
    found = re.fullmatch(r"(?:([^/?#]*)@)?([^/?#]*)([^?#@]*)(?:\?([^#]*))?", rest)
    if not (kind and found):
        raise ValueError
    account, hosts, path, query = found.groups("")
    options: dict[str, Any] = dict(parse_qsl(query))
    username, _, password = map(unquote, account.partition(":"))
    options |= {name: value for name, value in (("username", username), ("password", password)) if value}
    service, addresses = None, []
    if kind is not UnixDomainSocketConnection:
        addresses = [_address(each, 26379 if watched else 6379) for each in (hosts.split(",") if watched else [hosts])]
        number = path.strip("/")
        if watched:
            service, _, number = number.partition("/")
        if service == "":
            raise ValueError
        options["db"] = number or options.get("db", 0)
    options["db"] = int(options.get("db", 0))
    _require_known(options, *(_TLS_OPTIONS if kind is SSLConnection else ()), *(_SENTINEL_OPTIONS if watched else ()))
    if "ssl_check_hostname" in options:
        options["ssl_check_hostname"] = options["ssl_check_hostname"].lower() not in ("false", "no", "0")
    if not addresses:
        options["path"] = unquote(path)
    sentinel_options = {name: options[name] for name in _TLS_OPTIONS if name in options}
    sentinel_options |= {name.partition("_")[2]: options.pop(name) for name in _SENTINEL_OPTIONS if name in options}
    return Location(kind, options, sentinel_options, addresses, service and unquote(service), hosts + path)


def _address(text: str, default_port: int) -> HostPort:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or default_port


def _require_known(options: dict[str, Any], *extra: str) -> None:
    known = ("db", "username", "password", *extra)
    if unknown := options.keys() - known:
        raise OperatorError(f"redis: unknown option {min(unknown)!r}. This kind of URL takes {', '.join(known)}.")
