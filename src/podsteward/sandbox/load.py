"""A steady stream of requests through a balancer, and the count of those that are lost."""

import asyncio

from podsteward.sandbox.balancer import Balancer

_MAX_SECONDS = 600  # It stops by itself, whatever becomes of its caller.
_TIMEOUT_SECONDS = 5


class Load:
    """Load sends steady requests through a balancer, and counts those that are lost."""

    def __init__(self, balancer: Balancer, *, per_second: int = 25) -> None:
        self.answered = self.lost = 0
        self._balancer, self._rate = balancer, per_second

    @property
    def sent(self) -> int:
        return self.answered + self.lost

    @property
    def seconds_lost(self) -> float:
        return self.lost / self._rate

    async def run(self) -> None:
        async with asyncio.TaskGroup() as requests:
            for _ in range(_MAX_SECONDS * self._rate):
                requests.create_task(self._request())
                await asyncio.sleep(1 / self._rate)

    async def _request(self) -> None:
        if await answers(*self._balancer.address):
            self.answered += 1
        else:
            self.lost += 1


async def answers(host: str, port: int, path: str = "/") -> bool:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_connection(host, port)
            try:
                writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                return (await reader.read()).split(maxsplit=2)[1:2] == [b"200"]
            finally:
                writer.close()
    except OSError:
        return False
