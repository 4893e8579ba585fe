"""Access tokens by the OAuth client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Annotated, Any, Protocol
from urllib.parse import quote_plus, urlencode

import msgspec

from bridge.client.http import HttpClient, HttpReply, basic
from bridge.config.credentials import ClientCredentials, TlsSettings
from bridge.protocol.errors import BackendFailure, BackendUnreachable

log = logging.getLogger(__name__)

TOKEN_WAIT = 10
_RETRY_AFTER = 1
_NO_TOKEN = "The bridge could not get its access token for the backend. The call was not sent."  # noqa: S105


class _Grant(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float | None = None


class _Refusal(msgspec.Struct):
    error: str


class Client(Protocol):
    """The bridge as a registered client of an authorization server."""

    @property
    def client_id(self) -> str: ...

    @property
    def client_secret(self) -> str | None: ...

    @property
    def client_auth(self) -> str: ...


def form_request(form: Mapping[str, str | None], client: Client) -> tuple[dict[str, str], bytes]:
    """The headers and body of a form that proves its sender (RFC 6749, section 2.3.1)."""
    headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    if client.client_secret and client.client_auth == "basic":
        headers["authorization"] = basic(quote_plus(client.client_id), quote_plus(client.client_secret))
    else:
        form = {**form, "client_id": client.client_id, "client_secret": client.client_secret}
    return headers, urlencode({name: value for name, value in form.items() if value}).encode()


class TokenClient(HttpClient):
    """Sends a bearer token with every request, and renews it before it runs out."""

    def __init__(self, oauth: ClientCredentials, *, limit: int, keepalive: float, tls: TlsSettings | None) -> None:
        super().__init__(limit=limit, keepalive=keepalive, tls=tls)
        self._oauth = oauth
        self._token = ""
        self._renewing = asyncio.Lock()
        self._good_until = 0.0
        self._retry_at = 0.0
        self._fault: Exception | None = None

    @property
    def secrets(self) -> list[str]:
        return [self._token, self._oauth.client_secret or ""]

    @property
    def ready(self) -> bool:
        return time.monotonic() < self._good_until

    async def get_ready(self) -> None:
        # Calls that wait here share one token request, and its failure.
        async with self._renewing:
            if not self.ready and time.monotonic() >= self._retry_at:
                await self._renew()
            if not self.ready:
                raise BackendUnreachable(_NO_TOKEN) from self._fault

    async def send(self, method: str, url: str, headers: Mapping[Any, str], body: bytes | None = None) -> HttpReply:
        if not self.ready:
            await self.get_ready()
        token = self._token
        reply = await super().send(method, url, {**headers, "authorization": f"Bearer {token}"}, body)
        if reply.status == 401 and token == self._token:
            # The next request gets a new token. This one is not repeated: only its sender knows whether that is safe.
            self._good_until = 0
        return reply

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(TOKEN_WAIT):
                grant = await self._ask()
        except TimeoutError:
            self._fault = ValueError(f"the token endpoint did not answer within {TOKEN_WAIT} s")
        except BackendFailure as error:
            self._fault = ValueError(f"the token endpoint is out of reach: {error.__cause__ or error}")
        except ValueError as error:
            self._fault = error
        else:
            lifetime = max(grant.expires_in or 3600, 1)
            self._token, self._good_until = grant.access_token, time.monotonic() + lifetime - min(60, lifetime / 2)
            return
        self._retry_at = time.monotonic() + _RETRY_AFTER
        log.warning("No access token for the client %r: %s", self._oauth.client_id, self._fault)

    async def _ask(self) -> _Grant:
        oauth = self._oauth
        form = {"grant_type": "client_credentials", "scope": oauth.scope, **oauth.params}
        headers, sent = form_request(form, oauth)
        reply = await super().send("POST", oauth.token_url, headers, sent)
        body = await reply.read()
        try:
            if reply.status == 200:
                # Some servers write `expires_in` as text.
                return msgspec.json.decode(body, type=_Grant, strict=False)
            told = repr(msgspec.json.decode(body, type=_Refusal).error[:100])
        except ValueError, RecursionError:
            told = "no usable token"
        raise ValueError(f"the token endpoint answered HTTP {reply.status} with {told}")
