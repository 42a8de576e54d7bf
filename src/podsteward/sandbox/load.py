"""A steady stream of requests through a balancer, and the count of those that are lost."""

import asyncio

from podsteward.sandbox.balancer import Balancer

_MAX_SECONDS = 600  # It stops by itself, whatever becomes of its caller.
_TIMEOUT_SECONDS = 5


class Load:
    def __init__(self, balancer: Balancer, *, per_second: int = 25) -> None:
        self.answered = self.lost = 0
        self._balancer, self._rate = balancer, per_second

    @property
    def sent(self) -> int:
        return self.answered + self.lost

    async def run(self) -> None:
        async with asyncio.TaskGroup() as requests:
            for _ in range(_MAX_SECONDS * self._rate):
                requests.create_task(self._request())
                await asyncio.sleep(1 / self._rate)

    async def _request(self) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_connection(*self._balancer.address)
                try:
                    writer.write(b"GET / HTTP/1.0\r\n\r\n")
                    answer = await reader.read()
                finally:
                    writer.close()
        except OSError:
            answer = b""
        if answer.startswith(b"HTTP/1.0 200"):
            self.answered += 1
        else:
            self.lost += 1
