"""Accepts TLS connections, and at the end also those that wait in the kernel's backlog."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

_BACKLOG = 1024
_PAUSE_SECONDS = 0.1


class Acceptor:
    """Acceptor is a listener that can be closed without a reset for anybody who has already connected.

    asyncio's own server drops its backlog, and does not tell of handshakes that are under way.
    """

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext,
        protocol: Callable[[], asyncio.Protocol],
        *,
        handshake_seconds: float,
    ) -> None:
        self.handshakes: set[asyncio.Task[None]] = set()
        self._listener, self._tls, self._protocol = listener, tls, protocol
        self._handshake_seconds = handshake_seconds
        self._loop, self._open = asyncio.get_running_loop(), True
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._resume()

    def close(self) -> None:
        if self._open:
            self._accept()
            self._open = False
            self._loop.remove_reader(self._listener.fileno())
            self._listener.close()

    def _resume(self) -> None:
        if self._open:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_BACKLOG + 1):
            try:
                accepted, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionAbortedError:
                continue
            except OSError:  # Out of descriptors. The listener stays readable, so we would spin.
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(_PAUSE_SECONDS, self._resume)
                return
            self.handshakes.add(task := asyncio.create_task(self._handshake(accepted)))
            task.add_done_callback(self.handshakes.discard)

    async def _handshake(self, accepted: socket.socket) -> None:
        with suppress(OSError):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(
                self._protocol,
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=self._handshake_seconds,
                ssl_shutdown_timeout=1,
            )
