"""Encrypt and sign what leaves the process but must come back unread and unchanged."""

import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, select

from bridge.database.tables import installation

_NONCE = 12


def stored_secret(db: Connection) -> str:
    return str(db.scalar(select(installation.c.secret)))


class Vault:
    """Each `purpose` has a key of its own, so that what was sealed for one is useless for another."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def key(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def seal(self, purpose: str, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + AESGCM(self.key(purpose)).encrypt(nonce, plain, None)

    def unseal(self, purpose: str, sealed: bytes) -> bytes | None:
        """None if it was altered, or sealed under another secret."""
        try:
            return AESGCM(self.key(purpose)).decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
        except InvalidTag, ValueError:
            return None
