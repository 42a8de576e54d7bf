"""Inside the two pods of `check --mesh`: a server, and its caller.

The caller does the looking, since the user's machine often cannot reach Consul. It becomes Ready
once its call has succeeded, and ends once Consul has dropped the server.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

import msgspec

from podsteward.core.errors import Problem
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.rules.naming import PROXY_SUFFIX
from podsteward.features.mesh.settings import MeshSettings

SERVER_PORT, CALLER_PORT = 8080, 8081


async def serve(name: str, port: int = SERVER_PORT) -> None:
    """Tell each caller the service's name. The server is on loopback, behind its proxy."""

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(f"{name}\n".encode())
        writer.close()

    await (await asyncio.start_server(answer, "127.0.0.1", port)).serve_forever()


async def call(name: str, settings: MeshSettings, token_file: Path, seconds: float) -> None:
    async def answered() -> str:
        try:
            async with asyncio.timeout(5):
                reader, writer = await asyncio.open_connection(name, SERVER_PORT)
                with closing(writer):
                    answer = await reader.readline()
        except OSError as error:
            return f"the proxy did not take the call: {error.strerror or 'it timed out'}"
        return "" if answer.strip() == name.encode() else "the proxy hung up with no answer"

    async def listed(wanted: int) -> str:
        try:
            found = [
                await consul.get(route("catalog/service", name + end), list[msgspec.Raw])
                for end in ("", PROXY_SUFFIX)
            ]
        except ConsulError as error:
            return str(error)
        count = sum(map(len, found))
        return "" if count == wanted else f"Consul lists {count} entries for {name}"

    token = token_file.read_text() if settings.auth_method else ""
    async with Consul(settings, lambda: token) as consul:
        await _until(answered, seconds)
        await _until(lambda: listed(2), seconds)  # Else an empty list would prove nothing.
        async with await asyncio.start_server(lambda _, writer: writer.close(), port=CALLER_PORT):
            await _until(lambda: listed(0), 2 * seconds)


async def _until(obstacle: Callable[[], Awaitable[str]], seconds: float) -> None:
    deadline = asyncio.get_running_loop().time() + seconds
    while found := await obstacle():
        if asyncio.get_running_loop().time() > deadline:
            raise Problem(found)
        await asyncio.sleep(0.5)
