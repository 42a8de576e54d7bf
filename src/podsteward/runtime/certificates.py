"""Follows the serving pair in a folder, such as a mounted Secret."""

import asyncio
import ssl
from datetime import UTC, datetime
from pathlib import Path

from podsteward.core.errors import Problem
from podsteward.runtime import metrics
from podsteward.runtime.logs import Log

POLL_SECONDS = 1

log = Log(__name__)


def _expiry(certificate: Path) -> datetime:
    # `ssl` has no public way to read a file, and `cryptography` would take 8 MiB in each replica.
    fields = ssl._ssl._test_decode_cert(certificate)  # type: ignore[attr-defined]
    return datetime.fromtimestamp(ssl.cert_time_to_seconds(fields["notAfter"]), UTC)


class ServingCertificate:
    """ServingCertificate is a TLS context that follows the pair in a folder."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise Problem(f"{folder} is not a folder; name one that holds tls.crt and tls.key")
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._content: list[bytes] = []
        self._current: ssl.SSLContext | None = None
        self._complaint = ""
        # A listener cannot change its context, but each handshake can, with or without SNI.
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._choose
        self.reload()

    @property
    def loaded(self) -> bool:
        return self._current is not None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.reload()

    def reload(self) -> None:
        """Load the pair if its content has changed.

        The kubelet swaps a symlink, so times prove nothing.
        """
        try:
            content = [path.read_bytes() for path in self._files]
            if content == self._content:
                return
            expires = _expiry(self._files[0])
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._files, password="")
        except (OSError, ValueError) as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                outcome = "keeping the last good pair" if self.loaded else "waiting for a good pair"
                log.warning(f"tls.crt and tls.key are not usable; {outcome}", error=str(error))
            return
        self._content, self._current, self._complaint = content, context, ""
        metrics.CERTIFICATE_EXPIRY.set(expires.timestamp())
        log.info("serving certificate loaded", expires=expires)

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> int | None:
        if self._current is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._current
        return None
