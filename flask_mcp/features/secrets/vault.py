"""Secrets, encrypted in a table of the app's database."""

import base64
import hashlib
import json
import os
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flask_mcp.services.database.transaction import Transaction

_FORMAT = "v1:"  # then base64 of a 12-byte nonce and the AES-256-GCM ciphertext
_NONCE_SIZE = 12
_COLUMNS = "toolkit, name, tenant, user_id"
_ONE_SLOT = "toolkit = %s AND name = %s AND tenant = %s AND user_id = %s"


class Slot(NamedTuple):
    """Whose secret a value is. An empty tenant or user means that it is not narrowed to one."""

    toolkit: str
    name: str
    tenant: str = ""
    user_id: str = ""


class VaultError(RuntimeError):
    pass


class Vault:
    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys

    def read(
        self, db: Transaction, toolkit: str, names: Collection[str], identity: tuple[str, str]
    ) -> dict[str, str]:
        """The narrowest value of each name that has one for this `(tenant, user)`."""
        rows = db.query(
            f"SELECT {_COLUMNS}, ciphertext FROM flask_mcp_secrets WHERE toolkit = %s AND "
            "(tenant = %s AND user_id IN (%s, '') OR tenant = '' AND user_id = '')",
            (toolkit, *identity),
        )
        rows.sort(key=lambda row: (bool(row[3]), bool(row[2])))
        narrowest = {row[1]: row for row in rows if row[1] in names}
        return {name: self._decrypt(Slot(*row[:4]), row[4]) for name, row in narrowest.items()}

    def write(self, db: Transaction, slot: Slot, value: str) -> None:
        db.query(
            f"INSERT INTO flask_mcp_secrets ({_COLUMNS}, ciphertext) VALUES (%s, %s, %s, %s, %s) "
            f"ON CONFLICT ({_COLUMNS}) DO UPDATE SET ciphertext = excluded.ciphertext",
            (*slot, self._encrypt(slot, value)),
        )

    def delete(self, db: Transaction, slot: Slot) -> bool:
        return db.change(f"DELETE FROM flask_mcp_secrets WHERE {_ONE_SLOT}", slot) > 0

    def slots(self, db: Transaction) -> list[Slot]:
        rows = db.query(f"SELECT {_COLUMNS} FROM flask_mcp_secrets ORDER BY {_COLUMNS}")
        return [Slot(*row) for row in rows]

    def rotate(self, db: Transaction) -> int:
        """Encrypt every value under the first key. One that changes meanwhile is left alone."""
        rotated = 0
        for *columns, old in db.query(f"SELECT {_COLUMNS}, ciphertext FROM flask_mcp_secrets"):
            slot = Slot(*columns)
            rotated += db.change(
                f"UPDATE flask_mcp_secrets SET ciphertext = %s "
                f"WHERE {_ONE_SLOT} AND ciphertext = %s",
                (self._encrypt(slot, self._decrypt(slot, old)), *slot, old),
            )
        return rotated

    @cached_property
    def _ciphers(self) -> list[AESGCM]:
        # scrypt, because nothing stops a key from being a passphrase.
        return [
            AESGCM(
                hashlib.scrypt(key.encode(), salt=b"flask-mcp vault", n=2**13, r=8, p=4, dklen=32)
            )
            for key in self._keys
        ]

    def _encrypt(self, slot: Slot, value: str) -> str:
        nonce = os.urandom(_NONCE_SIZE)
        sealed = self._ciphers[0].encrypt(nonce, value.encode(), _bound_to(slot))
        return _FORMAT + base64.b64encode(nonce + sealed).decode()

    def _decrypt(self, slot: Slot, stored: str) -> str:
        for cipher in self._ciphers:
            try:
                raw = base64.b64decode(stored.removeprefix(_FORMAT))
                return cipher.decrypt(
                    raw[:_NONCE_SIZE], raw[_NONCE_SIZE:], _bound_to(slot)
                ).decode()
            except (InvalidTag, ValueError):
                continue
        raise VaultError(
            f"The secret {slot.name} of {slot.toolkit} does not decrypt. Its key is missing from "
            "MCP_VAULT_KEYS, or its row was changed."
        )


def _bound_to(slot: Slot) -> bytes:
    return json.dumps(slot).encode()
