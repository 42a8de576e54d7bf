"""Connects the operator's commands to a cluster and to the terminal."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Collection, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from podsteward.cli.failures import in_plain_words
from podsteward.cli.render import Screen
from podsteward.core.errors import Problem
from podsteward.core.review import KeptDraft
from podsteward.core.text import is_object_name, quoted
from podsteward.kube.client import Client
from podsteward.kube.config import find_cluster
from podsteward.kube.errors import Forbidden, Unreachable
from podsteward.kube.resources import NODES
from podsteward.manager.config import load_config
from podsteward.ops import explain, status
from podsteward.ops.check import Checks, Result
from podsteward.ops.coverage import coverage, gained_most, has_no_leader, read_tally
from podsteward.ops.feature_status import StatusReader
from podsteward.ops.installed_config import InstalledConfig, find_installed_config
from podsteward.ops.scan import ScanReport, scan_cluster
from podsteward.ops.status import Overview
from podsteward.ops.subjects import find_subject
from podsteward.ops.uninstall import Report, Uninstall, hook_is_forced, unfinished
from podsteward.runtime import clock

T = TypeVar("T")


def checked_namespace(namespace: str | None) -> str | None:
    if namespace and not is_object_name(namespace):
        raise Problem(
            f"{quoted(namespace)} is not a namespace's name; see `kubectl get namespaces`"
        )
    return namespace


class OpsCommands:
    """OpsCommands runs `scan`, `status`, `explain`, `check` and `uninstall` against one cluster."""

    def __init__(
        self,
        kubeconfig: Path | None,
        context: str | None,
        user: str | None,
        config: Path | None,
        steward: str | None,
        output: str,
    ) -> None:
        self._config, self._steward = (
            load_config(config) if config else None,
            checked_namespace(steward),
        )
        self._connection, self._screen = find_cluster(kubeconfig, context), Screen(output)
        self._output = output
        if user:
            impersonating = msgspec.structs.replace(self._connection.user, as_user=user)
            self._connection = replace(self._connection, user=impersonating)

    def run(self, work: Coroutine[None, None, T]) -> T:
        logging.disable()  # What a role would log, a command says in its own words.
        with in_plain_words():
            try:
                return asyncio.run(_until_terminated(work))
            except asyncio.CancelledError:
                raise SystemExit(128 + signal.SIGTERM) from None

    @asynccontextmanager
    async def _connected(
        self, *, quiet: bool = False
    ) -> AsyncIterator[tuple[Client, InstalledConfig]]:
        async with Client(self._connection, rate=200, burst=400) as client:
            home = await find_installed_config(client, config=self._config, namespace=self._steward)
            if home.remark and not quiet:
                self._screen.remark(home.remark)
            yield client, home

    async def status(self, namespace: str | None, *, watch: bool) -> None:
        async with self._connected() as (client, home):
            namespace, off = checked_namespace(namespace) or "", home.switched_on is False
            reader = StatusReader(client, home.config, namespace, KeptDraft, switched_off=off)
            await reader.read()
            for kind in reader.unread:
                self._screen.remark(f"you may not list {kind}, so this may be incomplete")
            tally = await read_tally(reader, now := clock.now())
            overview = Overview(
                off,
                coverage(reader, tally, namespace, now),
                tally.since if tally else None,
                await has_no_leader(reader, now),
                await reader.remarks(),
                gained_most(tally, namespace, now),
            )
            self._screen.status(
                shown := status.waits(reader, now), now, watch=watch, overview=overview
            )
            if not watch:
                return
            async with reader.cluster.following() as failure:
                stale = False
                while True:
                    await asyncio.sleep(1)
                    if (cause := failure()) and not stale:
                        self._screen.remark(f"this may be stale; retrying: {cause}")
                    stale, waits = cause is not None, status.waits(reader, clock.now())
                    if waits != shown or (self._screen.redraws and not stale):
                        self._screen.status(shown := waits, clock.now(), watch=True)

    async def scan(self, namespace: str | None, *, everywhere: bool) -> ScanReport:
        namespace = "" if everywhere else checked_namespace(namespace) or ""
        async with self._connected(quiet=True) as (client, home):
            with self._screen.counting("reading the cluster") as progress:
                try:
                    return await scan_cluster(client, home, namespace, progress)
                except Forbidden:
                    if namespace or everywhere:
                        raise
                own = self._connection.namespace
                report = await scan_cluster(client, home, own, progress)
        report.notes.insert(
            0, f"you may not list all namespaces' workloads, so only {own} was scanned"
        )
        return report

    async def explain(self, subject: list[str], namespace: str | None) -> None:
        namespace = checked_namespace(namespace) or self._connection.namespace
        async with self._connected() as (client, home):
            kind, name = await find_subject(client, subject)
            now = clock.now()
            found = await explain.explain(
                client,
                home.config,
                kind,
                namespace,
                name,
                now=now,
                switched_off=not home.switched_on if kind == NODES else home.switched_on is False,
            )
        self._screen.explanation(found, now)

    async def check(
        self,
        namespace: str | None,
        only: Collection[str],
        seconds: float,
        trials: Mapping[str, float] | None = None,
    ) -> bool:
        """Run the checks for up to `seconds`, and then each trial with its seconds for a step."""
        namespace = checked_namespace(namespace) or self._connection.namespace
        loop, told = asyncio.get_running_loop(), ""
        deadline = loop.time() + seconds
        while True:
            last = loop.time() >= deadline
            try:
                # Afresh each time: the installation may be arriving as we wait.
                async with self._connected(quiet=not last) as (client, home):
                    results = await Checks(client, home.config, namespace).run(
                        only, will_retry=not last
                    )
            except Unreachable as error:
                if last:
                    raise
                failing = str(error)
            else:
                failing = ", ".join(dict.fromkeys(each.category for each in results if each.remedy))
                if last or failing in ("", "coverage"):  # No wait covers a pod that was missed.
                    for name, limit in (trials or {}).items():
                        results += await self._trial(name, limit)
                    self._screen.checks(results)
                    return not any(each.remedy for each in results)
            if failing != told:
                self._screen.remark(f"waiting: {(told := failing)}")
            await asyncio.sleep(1)

    async def _trial(self, name: str, seconds: float) -> list[Result]:
        results = []
        async with self._connected(quiet=True) as (client, home):
            self._screen.remark(f"trying {name} with real pods")
            async for result in Checks(client, home.config, "").trial(name, seconds):
                results.append(result)
                if not result.remedy:
                    self._screen.remark(result.message)
        return results

    async def uninstall(
        self, *, yes: bool, force: bool, roll_seconds: float | None, pre_delete: bool
    ) -> bool:
        async with self._connected() as (client, home):
            force |= pre_delete and await hook_is_forced(client, home)
            work = Uninstall(client, home, force=force, say=self._screen.progress)
            plan = await work.plan(rolling=roll_seconds is not None)
            if not yes:
                self._screen.plan(plan)
                return True
            if pre_delete and plan.dependents and not force:
                self._screen.stopped(plan.dependents)
                self._screen.recovery_steps(home.config.namespace, changed=False)
                return False
            if busy := await work.wait_for_work():
                self._screen.uninstalled(Report(failures=[*map(unfinished, busy)]), forced=False)
                if pre_delete:
                    self._screen.recovery_steps(home.config.namespace, changed=False)
                return False
            report = await work.carry_out(roll_seconds=roll_seconds, last_word=pre_delete)
        self._screen.uninstalled(report, forced=force)
        # A pod may have been admitted between the plan and our leaving.
        if pre_delete and not force and (report.failures or report.dependents):
            self._screen.recovery_steps(home.config.namespace, changed=True)
            return False
        return pre_delete or not report.failures


async def _until_terminated(work: Coroutine[None, None, T]) -> T:
    """Await `work`. SIGTERM cancels it as Ctrl-C does, so that it cleans up."""
    task = asyncio.ensure_future(work)
    with suppress(RuntimeError):  # Windows and other threads have no such handlers.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await task
