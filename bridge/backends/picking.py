"""Apply JMESPath to a backend's JSON without changing a digit of it, and without building more of it than is used."""

from typing import Any

import jmespath
import msgspec
from jmespath.functions import Functions, signature

from bridge.config.expressions import Query

type Members = dict[str, msgspec.Raw]
# Decimal raises the last one for an exponent that it cannot hold.
UNREADABLE = (msgspec.DecodeError, RecursionError, ArithmeticError)
NULL = b"null"


class _Written(float):
    """A number that remembers how it was written."""

    __slots__ = ("digits",)
    digits: str


# JMESPath's functions know a number by the name of its type.
_Written.__name__ = "float"


def _written(digits: str) -> float:
    number = _Written(digits)
    number.digits = digits
    return number


decode_exact = msgspec.json.Decoder(float_hook=_written).decode
encode_exact = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.digits)).encode
_members = msgspec.json.Decoder(Members).decode
_checked = msgspec.json.Decoder(msgspec.Raw).decode


class _ExactFunctions(Functions):
    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        return value if isinstance(value, str) else encode_exact(value).decode()


_OPTIONS = jmespath.Options(custom_functions=_ExactFunctions())


def members(document: bytes | msgspec.Raw) -> Members | None:
    """The top level of an object, or None for other JSON. Raises one of UNREADABLE."""
    try:
        return _members(document)
    except msgspec.ValidationError:
        _checked(document)
        return None


def search(query: Query, document: bytes, top: Members | None) -> Any:
    if top is None or query.names is None:
        return query.search(decode_exact(document), _OPTIONS)
    return query.search({name: decode_exact(top[name]) for name in query.names & top.keys()}, _OPTIONS)


def pick(query: Query, document: bytes, top: Members | None) -> bytes:
    """Return what `query` selects, as JSON."""
    if query.path is None:
        return encode_exact(search(query, document, top))
    *steps, last = query.path
    for step in steps:
        top = members(top[step]) if top and step in top else None
    return bytes(top[last]) if top and last in top else NULL
