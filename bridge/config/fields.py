"""The kinds of value that settings are made of."""

from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from bridge.protocol.headers import TOKEN
from bridge.protocol.names import check_pattern, check_permission


class Section(BaseModel):
    """The docstring under each setting is its entry in docs/configuration.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Address:
        host, _, port = str(text).rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"expected HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _http_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL that starts with http:// or https:// and names a host")
    return url


def _header_name(name: str) -> str:
    if not TOKEN.fullmatch(name):
        raise ValueError("not a valid header name")
    return name


def _header_value(value: str) -> str:
    # Secrets are often pasted with a line break at the end.
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise ValueError("a header value must be one line of ASCII text")
    return value


Listen = Annotated[Address, BeforeValidator(Address.parse)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
Pattern = Annotated[str, AfterValidator(check_pattern)]
Permission = Annotated[str, AfterValidator(check_permission)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]
