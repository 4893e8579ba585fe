"""Console tokens: short-lived JWTs that name a sign-in. Their key signs nothing else, so they work nowhere else."""

import time

from joserfc import jwk, jwt
from joserfc.errors import JoseError

from bridge.access.sign_ins import TOKEN_HEADER
from bridge.access.vault import Vault
from bridge.protocol.errors import Unauthenticated
from bridge.protocol.headers import bearer_token


class Tokens:
    def __init__(self, vault: Vault) -> None:
        self._key = jwk.OctKey.import_key(vault.key("console"))

    def issue(self, sign_in_id: str, expires_at: float) -> str:
        return jwt.encode(TOKEN_HEADER, {"sid": sign_in_id, "exp": expires_at}, self._key)

    def sign_in_id(self, authorization: str) -> str:
        """Read an Authorization header."""
        try:
            claims = jwt.decode(bearer_token(authorization), self._key, [TOKEN_HEADER["alg"]]).claims
        except JoseError, ValueError, TypeError, RecursionError:
            raise Unauthenticated(
                "Send a console token as Authorization: Bearer. POST /admin/api/session gives one. "
                "API keys do not work here."
            ) from None
        if claims["exp"] <= time.time():
            raise Unauthenticated("The console token has expired. Sign in again.")
        return str(claims["sid"])
