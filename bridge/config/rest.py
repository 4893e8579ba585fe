"""Settings of the `rest` and `openapi` kinds."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationInfo, model_validator

from bridge.config.backends import HttpBackendSettings, HttpToolSettings
from bridge.config.fields import HeaderValue, HttpUrl, Section
from bridge.config.files import Stamp, config_folder, note

Where = Literal["path", "query", "header", "cookie", "body", "file", "whole_body"]
BodyKind = Literal["json", "form", "multipart", "raw"]
Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
    BeforeValidator(lambda name: str(name).upper()),
]


class ParameterSettings(Section):
    where: Where = Field(alias="in")
    """Where the argument goes. `body` is one field of the body, and `file` a file in a multipart body."""
    name: str | None = None
    """Its name in the request. Left out: the argument's."""
    style: Literal["simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "deepObject"] | None = None
    """How an array or object is written, as in OpenAPI."""
    explode: bool | None = None
    """Whether each item of an array or object stands by itself, as in OpenAPI."""

    @model_validator(mode="before")
    @classmethod
    def _from_place_alone(cls, value: Any) -> Any:
        return {"in": value} if isinstance(value, str) else value


class EndpointToolSettings(HttpToolSettings):
    slashes: list[str] = []
    """Path arguments that may hold a slash, such as a file's path. It is sent as `%2F`."""


class RestToolSettings(EndpointToolSettings):
    method: Method = "GET"
    """The HTTP method."""
    path: str = ""
    """Added to the backend's `url`. `{name}` stands for the argument of that name."""
    parameters: dict[str, ParameterSettings] = {}
    """Where arguments go. The others go in the body, or in the query if there is no body."""
    body: BodyKind | None = None
    """The form of the body. Left out: `json` for POST, PUT and PATCH, else none."""
    content_type: HeaderValue | None = None
    """The media type of a `json` or `raw` body."""


class RestSettings(HttpBackendSettings):
    kind: Literal["rest"]
    tools: Mapping[str, RestToolSettings] = {}
    """The tools, each with its own endpoint."""


def is_url(source: str) -> bool:
    return bool(re.match(r"\s*https?://", source, re.IGNORECASE))


class Spec(NamedTuple):
    location: str
    # Of a file, so that settings differ once it is edited.
    stamp: Stamp = None


def _located(written: object, info: ValidationInfo) -> Spec:
    if is_url(source := str(written)):
        return Spec(TypeAdapter(HttpUrl).validate_python(source))
    path = config_folder(info) / source
    if (stamp := note(path)) is None:
        raise ValueError(f"there is no file {path}. A URL starts with http:// or https://")
    return Spec(str(path), stamp)


class OpenApiSettings(HttpBackendSettings):
    kind: Literal["openapi"]
    spec: Annotated[Spec, PlainValidator(_located, json_schema_input_type=str)]
    """An OpenAPI 3.0 or 3.1 document in JSON or YAML: a URL, or a path relative to this file."""
    tags: list[str] | None = None
    """Serve only the operations that have one of these tags."""
    exclude_tags: list[str] = []
    """Leave out the operations that have one of these tags."""
    methods: list[Method] | None = None
    """Serve only the operations with these HTTP methods."""
    tools: Mapping[str, EndpointToolSettings] = {}
    """Settings of single tools, by the operation's name."""

    @model_validator(mode="after")
    def _trust_own_file(self) -> Self:
        """The operator writes a file on this machine, as they do the settings."""
        if not is_url(self.spec.location) and "trusted" not in self.model_fields_set:
            object.__setattr__(self, "trusted", True)
        return self
