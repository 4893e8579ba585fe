"""The top level of the configuration file."""

from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, IPvAnyNetwork, PrivateAttr, ValidationInfo, field_validator

from bridge.config.auth import AuthSettings
from bridge.config.backends import ToolsRunSettings
from bridge.config.console import ConsoleSettings
from bridge.config.content import ContentSettings
from bridge.config.fields import Address, Count, HttpUrl, Listen, Name, Seconds, Section
from bridge.config.files import Stamps
from bridge.config.redaction import RedactSettings
from bridge.config.rest import OpenApiSettings, RestSettings
from bridge.config.telemetry import LogSettings, MetricSettings, TraceSettings
from bridge.config.upstreams import McpSettings

MIB = 1024 * 1024

BackendSettings = Annotated[
    ToolsRunSettings | RestSettings | OpenApiSettings | McpSettings | ContentSettings, Field(discriminator="kind")
]


class SessionSettings(Section):
    ttl: Seconds = 7200
    """Seconds that a session outlives its last request or open stream."""
    require_key: bool = False
    """Never let a session id stand in for the key that opened it."""
    keepalive: Seconds = 15
    """Seconds of silence after which a stream gets a comment line."""
    resume_window: Seconds = 120
    """Seconds in which a broken stream can be resumed."""
    absolute_endpoint: bool = False
    """Put the whole of `public_url` in the legacy `endpoint` event, for clients that cannot resolve a path."""


class LimitSettings(Section):
    calls_per_minute: Count = 6000
    """Calls of one user, over all replicas."""
    sessions_per_user: Count = 1000
    """Past it, the least recently used session ends."""
    streams_per_user: Count | None = None
    """Open streams of one user in one process. Past it, the oldest is closed. Left out: twice `sessions_per_user`."""
    calls_per_session: Count = 1000
    """Calls in flight in one process, for one session or for one key outside a session. Further ones wait."""
    queue_seconds: Seconds = 10
    """How long a call may wait for its session or its backend to have room."""
    failed_logins_per_minute: Count = 60
    """Wrong keys from one address at one process. Past it, that address's unknown keys are looked up twice a second."""
    message_bytes: Count = 16 * MIB
    """One message from a client, or one reply from a backend."""
    replay_bytes: Count = 4 * MIB
    """Sent messages that one stream keeps for a client that resumes."""
    unread_bytes: Count = 64 * MIB
    """Messages that one stream may hold for a client that is not reading."""
    stall_seconds: Seconds = 60
    """How long a client may take to send its headers or a body, or go without reading what waits for it."""


class LoadedFrom(NamedTuple):
    path: Path
    # Of that file and of each one that it names, as they were read.
    stamps: Stamps
    # Before any option of a command was laid over them.
    written: Settings


class Settings(Section):
    name: str = Field(default="mcp-bridge", min_length=1)
    """Shown in `serverInfo`, `/mcp/info` and client snippets."""
    instructions: str | None = None
    """Told to the model about this server as a whole."""
    listen: Listen = Address("127.0.0.1", 8080)
    """HOST:PORT to serve on."""
    public_url: Annotated[HttpUrl, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    """The URL that clients use, without `/mcp`. Its host and origin are allowed."""
    allowed_hosts: list[str] = []
    """Further `Host` names to accept, or `*`."""
    allowed_origins: list[str] = []
    """Further browser origins to accept, such as `https://app.example.com`, or `*`."""
    trusted_proxies: list[IPvAnyNetwork] = []
    """Addresses or networks whose `X-Forwarded-For` and `X-Forwarded-Proto` count."""
    redis: str | None = Field(default=None, repr=False)
    """URL of Redis or Valkey. Left out: sessions in memory, one process."""
    database: str = Field(default="sqlite:///bridge.db", repr=False)
    """`sqlite:///PATH`, relative to this file, or `postgresql://...`."""
    secret: str | None = Field(default=None, min_length=32, repr=False)
    """Signs and encrypts what replicas hand to each other. Left out: made at first start and kept in the database."""
    drain_seconds: Seconds | None = None
    """How long running calls may take after SIGTERM. Left out: the longest tool timeout."""
    linger_seconds: Seconds = 3
    """How long idle connections are still served after SIGTERM. Keep it above the proxy's idle time for them."""
    auth: AuthSettings = AuthSettings()
    """Credentials that others have issued."""
    console: ConsoleSettings = ConsoleSettings()
    """The web console and the admin API."""
    legacy_sse: bool = True
    """Serve the HTTP+SSE transport of 2024-11-05. The console shows who still uses it."""
    sessions: SessionSettings = SessionSettings()
    """How long sessions and their streams last."""
    limits: LimitSettings = LimitSettings()
    """Rates, sizes and waits."""
    audit_retention_days: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Older audit rows are deleted. Left out: they stay."""
    logs: LogSettings = LogSettings()
    """What is written to standard error."""
    metrics: MetricSettings | None = None
    """Serve Prometheus metrics at `/metrics`."""
    traces: TraceSettings | None = None
    """Export OpenTelemetry traces. Needs the extra `otel`."""
    redact: RedactSettings = RedactSettings()
    """Hidden in everything that any backend answers."""
    backends: dict[Name, BackendSettings] = {}
    """The services behind the bridge, each under a name of your choice."""

    _loaded_from: LoadedFrom | None = PrivateAttr(None)

    @field_validator("auth")
    @classmethod
    def _oauth_knows_its_resource(cls, auth: AuthSettings, info: ValidationInfo) -> AuthSettings:
        if auth.oauth and not info.data.get("public_url"):
            raise ValueError("`oauth` needs `public_url`, which tokens must name as their audience")
        return auth

    @field_validator("console")
    @classmethod
    def _openid_has_an_issuer(cls, console: ConsoleSettings, info: ValidationInfo) -> ConsoleSettings:
        if console.openid and "auth" in info.data and not info.data["auth"].oauth:
            raise ValueError("`openid` needs `auth.oauth`, which names the issuer")
        return console

    @field_validator("backends")
    @classmethod
    def _hand_down_redact(
        cls, backends: dict[str, BackendSettings], info: ValidationInfo
    ) -> dict[str, BackendSettings]:
        everywhere = info.data.get("redact", RedactSettings())
        return {name: it.model_copy(update={"redact": everywhere | it.redact}) for name, it in backends.items()}

    @property
    def loaded_from(self) -> LoadedFrom | None:
        """None unless they were read from a file."""
        return self._loaded_from

    def read_from(self, path: Path, stamps: Stamps) -> Settings:
        settings = self.model_copy()
        settings._loaded_from = LoadedFrom(path.absolute(), stamps, self)
        return settings

    @property
    def path_prefix(self) -> str:
        return urlsplit(self.public_url or "").path
