"""Make callers of those whose credential is not in the tables: a platform's keys, and OAuth access tokens."""

import hashlib
import hmac

from bridge.access import keys, sign_ins
from bridge.access.accounts import User, rights_now
from bridge.access.authority import Authority, OutsideIdentity
from bridge.access.directory import Directory
from bridge.access.platform import Platform
from bridge.access.vault import Vault
from bridge.config import Settings
from bridge.protocol.errors import Unauthenticated
from bridge.protocol.values import Caller, Token
lazy from bridge.access.oauth import OAuth


def open_platform(settings: Settings) -> Platform | None:
    return Platform(settings.auth.verify_url, settings.auth.verify) if settings.auth.verify_url else None


def open_oauth(settings: Settings) -> OAuth | None:
    if not (settings.auth.oauth and settings.public_url):
        return None
    return OAuth(settings.auth.oauth, settings.public_url)


class OutsideCallers:
    def __init__(self, settings: Settings, directory: Directory, vault: Vault) -> None:
        self._directory = directory
        self._vault = vault
        self._platform = open_platform(settings)
        self.oauth = open_oauth(settings)
        self.authorities: list[Authority] = [each for each in (self._platform, self.oauth) if each]

    async def admit(self, credential: str, *, bearer: bool, wait: bool) -> Caller:
        # Before anyone is asked: the platform must not be shown it, whatever it would answer.
        if credential.startswith(sign_ins.TOKEN_START):
            raise Unauthenticated("A console token works on the admin API only. Use an API key.")
        if self.oauth and self.oauth.takes(credential, bearer=bearer):
            if not bearer:
                raise Unauthenticated("An access token is accepted only as Authorization: Bearer, and never in a URL.")
            identity = await self.oauth.vouch(credential, wait=wait)
            return await self._caller(identity, "oauth", token=Token(credential, identity.expires_at))
        if self._platform:
            return await self._caller(await self._platform.vouch(credential, wait=wait), "platform", credential)
        raise Unauthenticated(keys.REFUSED)

    async def _caller(
        self, identity: OutsideIdentity, kind: str, key: str | None = None, token: Token | None = None
    ) -> Caller:
        linked, revision = await self._directory.find(("identity", identity.subject, identity.issuer))
        user = linked.user if linked else _unlinked(identity, kind)
        if not user.active:
            raise Unauthenticated("The user is disabled.")
        if key:
            # Keyed, so that an audit row is no help in guessing a weak key.
            key_id = f"ext_{hmac.digest(self._vault.key('key id'), key.encode(), 'sha256').hex()[:32]}"
        else:
            # The same for all of a user's tokens, so that a refreshed one resumes a stream.
            key_id = f"tokens_{user.id}"
        rights, until = rights_now([identity.grants, *user.grants])
        return Caller(
            user_id=user.id,
            user=user.name,
            key_id=key_id,
            key_prefix=keys.foreign_prefix(key, key_id) if key else kind,
            rights=rights,
            attributes={**identity.attributes, **user.attributes},
            revision=revision,
            expires_at=min(identity.trusted_until, until),
            allow_in_url=bool(key and self._platform and self._platform.settings.allow_in_url),
            key=key,
            token=token,
            outside=True,
        )

    async def close(self) -> None:
        for authority in self.authorities:
            await authority.close()


def _unlinked(identity: OutsideIdentity, kind: str) -> User:
    name = f"{kind}:{identity.subject}"
    issuer = hashlib.sha256(identity.issuer.encode()).hexdigest()[:8]
    return User(f"{name}#{issuer}", name, active=True, attributes={}, grants=())
