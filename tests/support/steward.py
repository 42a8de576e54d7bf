"""podsteward's processes, as the tests run them."""

import asyncio
import base64
import json
import os
import signal
import socket
import time
from contextlib import asynccontextmanager, suppress
from functools import partial

from podsteward.certs import pki
from podsteward.core.lease import LEADER_LEASE
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import LEASES
from podsteward.manager.config import load_config
from podsteward.manager.install import Installation
from podsteward.sandbox import stewards
from tests.support import lanes
from tests.support.proxy import FaultProxy

HOME = "podsteward-system"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def free_the_lease(client):
    """Spare the next leader the wait for a dead one's Lease to lapse."""
    with suppress(NotFound):
        await client.delete(LEASES.at(HOME, LEADER_LEASE))


class Steward:
    """Keeps `podsteward run`, and agents, going from test to test while the settings are the same."""

    def __init__(self, sandbox, usual=None, liveness=()):
        """`usual` is the configuration that tests share. With none, nobody shares the sandbox.

        `liveness` has settings that a webhook gets unless a test says otherwise.
        """
        self.sandbox, self.usual, self._liveness = sandbox, usual, dict(liveness)

    def _whole(self, config):
        return config | {"liveness": self._liveness | config.get("liveness", {})}

    def _may_disturb(self, name):
        return self.usual is None or lanes.owns("agents" if name.endswith("agent") else "cluster")

    @property
    def metrics(self):
        """Each process's metrics address, by its name. It is on disk, for the other workers."""
        return {file.stem: file.read_text() for file in self.sandbox.layout.state.glob("*.metrics")}

    def _choose_metrics(self, name, host="127.0.0.1"):
        (self.sandbox.layout.state / f"{name}.metrics").write_text(f"{host}:{free_port()}")
        return self.metrics[name]

    def run_as_usual(self):
        """Run with the settings that the tier's tests share."""
        self.run(**self.usual)

    def run(self, **config):
        start = partial(stewards.start_run, self.sandbox, self._whole(config))
        self._ensure("podsteward", config, start)

    def agents(self, **config):
        for node in self.sandbox.layout.node_names:
            self.agent(node, **config)

    def agent(self, node, **config):
        # Else it could start an agent that another worker's test has just stopped.
        assert self.usual is None or lanes.uses("agents"), "ask for the fixture `agents`"

        def start(*flags):
            stewards.start_agent(self.sandbox, node, config, *flags)

        real = self.sandbox.layout.real
        self._ensure(
            f"{node}-agent", config, start, f"10.77.0.1{node[-1]}" if real else "127.0.0.1"
        )

    def _ensure(self, name, config, start, host="127.0.0.1"):
        usual = self.usual if name == "podsteward" else {}
        assert config == usual or self._may_disturb(name), "mark this test `alone`"
        file = self.sandbox.layout.state / f"{name}.json"
        with lanes.locked(name, self.sandbox.layout.state):
            wanted = json.dumps(self._whole(config) if name == "podsteward" else config)
            if not self.sandbox.daemons.pid(name) or file.read_text() != wanted:
                self._end(name)
                start("--metrics-listen", self._choose_metrics(name, host))

    def stop(self, name="podsteward"):
        assert self._may_disturb(name), "mark this test `alone`"
        self._end(name)

    def _end(self, name):
        daemons = self.sandbox.daemons
        if pid := daemons.pid(name):
            os.kill(pid, signal.SIGTERM)
            while daemons.pid(name):  # The test's own time limit bounds this.
                time.sleep(0.05)
        daemons.kill(name)

    def stop_agents(self):
        for node in self.sandbox.layout.node_names:
            self.stop(f"{node}-agent")

    def crashes(self):
        logs = (self.sandbox.layout.state / "log").glob("*.log")
        ours = (
            log
            for log in logs
            if any(part in log.name for part in ("podsteward", "agent", "simulator"))
        )
        return [
            line for log in ours for line in log.read_text().splitlines() if "Traceback" in line
        ]

    @asynccontextmanager
    async def webhook_alone(self, client, *flags, **config):
        """`podsteward webhook` in the API server's path, with no controller."""
        self.stop()
        config = self._whole(config)
        layout, authority, port = self.sandbox.layout, pki.new_authority("test"), free_port()
        pki.issue(authority, "webhook", hosts=[layout.host]).save(layout.state, "tls")
        flags += ("--listen", f"{layout.host}:{port}", "--tls-cert-dir", str(layout.state))
        flags += ("--metrics-listen", self._choose_metrics("podsteward-webhook"))
        (layout.state / "test.json").write_text(json.dumps(config))
        installation = Installation(client, load_config(layout.state / "test.json"))
        await installation.prepare()
        start = partial(stewards.start_role, self.sandbox, "podsteward-webhook", "webhook", *flags)
        await asyncio.to_thread(start, config=config, until="serving")
        bundle = base64.b64encode(authority.certificate_pem).decode()
        try:
            await installation.install(
                lambda path: {"url": f"https://{layout.host}:{port}{path}", "caBundle": bundle}
            )
            yield f"{layout.host}:{port}", bundle
        finally:
            await installation.uninstall()
            self.sandbox.daemons.kill("podsteward-webhook")

    @asynccontextmanager
    async def controller_behind_proxy(self, **config):
        """`podsteward controller`, whose every call passes the FaultProxy that the block gets."""
        name = "podsteward-controller"
        async with FaultProxy.before(self.sandbox) as proxy:
            flags = (
                "--kubeconfig",
                str(proxy.kubeconfig()),
                "--metrics-listen",
                self._choose_metrics(name),
            )
            start = partial(stewards.start_role, self.sandbox, name, "controller", *flags)
            try:
                await asyncio.to_thread(start, config=config, until="leading")
                yield proxy
            finally:
                await asyncio.to_thread(self.stop, name)

    @asynccontextmanager
    async def crashing(self, client, name, *argv, after, config):
        """A role that gets SIGKILL each time a write of its has landed, before it hears so.

        `after(method, path, body)` picks the writes. The role is started again at once, and the
        block gets the list of writes that it died of.
        """
        daemons, deaths, died = self.sandbox.daemons, [], asyncio.Event()

        def landed(method, path, body):
            if method != "GET" and "/leases" not in path and after(method, path, body):
                deaths.append((method, path, body))
                daemons.kill(name)
                died.set()

        async def keep_alive(kubeconfig):
            file = self.sandbox.layout.state / f"{name}.json"
            file.write_text(json.dumps(config))
            while True:
                if argv[0] == "controller":
                    await free_the_lease(client)
                died.clear()
                flags = ("--config", str(file), "--kubeconfig", str(kubeconfig))
                self.sandbox.spawn(name, [*stewards.PODSTEWARD, *argv, *flags])
                await died.wait()

        async with FaultProxy.before(self.sandbox) as proxy:
            proxy.landed = landed
            task = asyncio.create_task(keep_alive(proxy.kubeconfig()))
            try:
                yield deaths
            finally:
                task.cancel()
                daemons.kill(name)
                if argv[0] == "controller":
                    await free_the_lease(client)
