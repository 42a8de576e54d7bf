"""The demo's scene for mesh."""

import asyncio
import json
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp

from podsteward.core.errors import Problem
from podsteward.core.objects import Json
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab, template, until, web
from podsteward.sandbox.layout import Layout
from podsteward.sandbox.load import answers

UPSTREAM_PORT = 1234
DIAL, OPEN = "podsteward.io/mesh-dial", {"podsteward.io/mesh-inbound": "open"}
_PROXY_PORT = 20000


def meshed(container: Json, service: str, upstreams: str = "", **fields: Json) -> Json:
    annotations = {
        "consul.hashicorp.com/connect-inject": "true",
        "consul.hashicorp.com/connect-service": service,
        "consul.hashicorp.com/connect-service-upstreams": upstreams,
        "consul.hashicorp.com/connect-service-port": "8080",
    }
    return template(container, annotations=annotations | fields.pop("annotations", {}), **fields)


class ConsulApi(Protocol):
    """ConsulApi is a client for Consul's HTTP API, such as mesh's own."""

    async def call(self, method: str, path: str, body: object = None) -> bytes: ...


@dataclass(frozen=True, slots=True)
class _OpenConsul:
    """_OpenConsul is a client for the sandbox's Consul, which has neither TLS nor ACLs."""

    url: str

    async def call(self, method: str, path: str, body: object = None) -> bytes:
        async with aiohttp.request(method, self.url + path, json=body) as reply:
            if not reply.ok:
                raise Problem(f"Consul answers HTTP {reply.status}: {await reply.text()}")
            return await reply.read()


async def set_intention(consul: ConsulApi, source: str, destination: str, action: str) -> None:
    """Allow or deny calls from one service to another."""
    rule = {"SourceName": source, "DestinationName": destination, "Action": action}
    await consul.call("POST", "/v1/connect/intentions", rule | {"SourceType": "consul"})


async def _play(lab: Lab, layout: Layout) -> Finding:
    if not layout.consul_address:
        return Finding("not measured", "there is no Consul here", passed=False)
    await lab.deploy("stock", template(web()))
    await lab.deploy("api", meshed(web(), "api"))
    await lab.deploy("shop", meshed(web(), "shop", annotations=OPEN | {DIAL: "api:8080"}))
    (stock,), (api,), (shop,) = await asyncio.gather(
        *(lab.ready(app, 1) for app in ("stock", "api", "shop"))
    )
    consul = _OpenConsul(layout.consul_address)

    async def proxies(name: str) -> Any:
        return json.loads(await consul.call("GET", f"/v1/health/connect/{name}?passing=1"))

    (listed,) = await until("api in Consul", lambda: proxies("api"))
    if not layout.real:
        return Finding(
            f"Consul lists {len(await proxies('stock'))} pods",
            "the proxy is injected, and Consul lists the pod as passing",
            passed=listed["Service"]["Meta"]["pod-uid"] == api.uid,
            remarks=("simulated nodes run no proxy, so no mTLS was tried",),
        )

    def through_the_mesh() -> Awaitable[bool]:
        return answers(shop.status.pod_ip, 8080, "/via/api:8080")

    async def stopped() -> bool:
        return not any([await through_the_mesh() for _ in range(5)])

    await until("shop to reach api", through_the_mesh)
    plain = any([await answers(api.status.pod_ip, port) for port in (8080, _PROXY_PORT)])
    await set_intention(consul, "shop", "api", "deny")
    await until("the intention to stop shop", stopped)
    unguarded = await answers(stock.status.pod_ip, 8080)
    return Finding(
        f"a caller with no identity is {'answered' if unguarded else 'refused'}, in plaintext",
        "shop reaches api:8080 over mTLS, until an intention denies it",
        passed=not plain,
        remarks=(f"a caller with no identity is {'answered' if plain else 'refused'}",),
    )


SCENE = Scene("mesh", "One service calls another.", _play)
