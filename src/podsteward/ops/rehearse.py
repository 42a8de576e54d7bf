"""Really restarts or evicts a workload's pods under requests, and notes what is lost."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import aiohttp
from yarl import URL

from podsteward.core import traffic
from podsteward.core.errors import Problem
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.text import counted, some_of
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, NotFound, TooManyRequests
from podsteward.kube.resources import DISRUPTION_BUDGETS, PODS
from podsteward.ops.dependents import rolls
from podsteward.ops.subjects import find_running, pods_of
from podsteward.runtime import clock
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.workloads.availability import serves
from podsteward.workloads.budgets import DisruptionBudget, budgets_of
from podsteward.workloads.kinds import KINDS, workload_of

Event: TypeAlias = Literal["rollout", "eviction"]

_REQUEST_SECONDS = 5
_TRIAL_REQUESTS = 3
_AFTERWARDS_SECONDS = 5  # A balancer may still send to a pod that has gone.
_RETRY_SECONDS, _MAX_REFUSALS = 2, 5


class Moment(NamedTuple):
    seconds: float  # Since the restart or the eviction was asked for.
    subject: str  # A pod. Empty for a request that was lost.
    what: str


@dataclass(slots=True)
class Result:
    sent: int = 0
    timeline: list[Moment] = field(default_factory=list)
    finished: bool = False

    @property
    def lost(self) -> int:
        return sum(not each.subject for each in self.timeline)


def checked_url(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host and url.port:
            return url
    raise Problem("--url must be an http or https URL, such as https://shop.example/healthz")


def shown(url: URL) -> str:
    """Return a URL without the parts that may be secret."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


class Rehearsal:
    """Rehearsal is one restart or one eviction. `prepare` changes nothing, and must come first."""

    def __init__(self, client: Client, event: Event, url: URL, rate: int) -> None:
        self._client, self._event, self._url, self._rate = client, event, url, rate
        self._kind, self._name, self._pods = PODS, "", list[Pod]()
        self._result, self._began = Result(), 0.0
        self._enough, self._answered = asyncio.Event(), asyncio.Event()

    async def prepare(self, words: list[str], namespace: str) -> str:
        """Refuse what would not be safe or would prove nothing, and else say what will be done."""
        self._kind, self._name = await find_running(self._client, words, verb="rehearse")
        subject = f"{self._kind.kind.lower()}/{self._name}"
        if self._kind == PODS:
            raise Problem("name the pod's workload, such as deployment/NAME")
        pods = self._pods = await pods_of(self._client, words, namespace, verb="rehearse")
        self._uids, self._workloads = {pod.uid for pod in pods}, set(map(workload_of, pods))
        kind = KINDS.get((self._kind.group, self._kind.kind))
        whole = (
            await self._client.get(self._kind.at(namespace, self._name), Workload) if kind else None
        )
        if unready := [pod.name for pod in pods if not serves(pod, now=clock.now())]:
            raise Problem(
                f"{subject} is not healthy, as {some_of(unready)} cannot serve; mend that first"
            )
        if kind and whole and len(pods) != kind.size(whole):
            wanted = f"{counted(len(pods), 'pod')} and wants {kind.size(whole)}"
            raise Problem(
                f"{subject} is not healthy, as it has {wanted}; wait until it has settled"
            )
        if self._event == "rollout":
            if not (kind and kind.strategy and whole and rolls(whole)):
                raise Problem(
                    f"a restart would not replace all pods of {subject}; use --event eviction"
                )
            most = kind.max_unavailable(whole)
            await self._check_budgets(len(pods) if most is None else most)
        async with self._session() as session:
            for _ in range(_TRIAL_REQUESTS):
                if failure := await self._request(session):
                    raise Problem(f"{shown(self._url)} does not answer ({failure}); check --url")
        action = (
            f"restart all {counted(len(pods), 'pod')}"
            if self._event == "rollout"
            else f"evict pod/{pods[0].name}"
        )
        return (
            f"This will {action} of {subject} in the namespace {namespace}, and send "
            f"{counted(self._rate, 'GET')} a second to {shown(self._url)} until it has recovered."
        )

    async def _check_budgets(self, out: int) -> None:
        """Refuse a rollout that takes more pods out than a budget allows. Kubernetes would not."""
        path = DISRUPTION_BUDGETS.at(self._pods[0].namespace)
        listed = await self._client.list_all(path, DisruptionBudget)
        for budget in {
            each.name: each for pod in self._pods for each in budgets_of(pod, listed)
        }.values():
            if out > budget.status.disruptions_allowed:
                raise Problem(
                    f"a rollout takes {counted(out, 'pod')} out, and the budget {budget.name} allows "
                    f"{budget.status.disruptions_allowed}; use --event eviction, or lower maxUnavailable"
                )

    async def run(self, seconds: float, say: Callable[[str], None]) -> Result:
        pods = Informer(
            self._client, PODS, Pod, namespace=self._pods[0].namespace, keep=self._is_ours
        )
        leaving = {pod.uid for pod in (self._pods if self._event == "rollout" else self._pods[:1])}

        def recovered() -> bool:
            ready = sum(serves(pod, now=clock.now()) for pod in pods)
            return ready >= len(self._pods) and leaving.isdisjoint(pod.uid for pod in pods)

        async with running(pods.run), self._session() as session:
            await asyncio.wait_for(pods.synced.wait(), 60)
            self._began = asyncio.get_running_loop().time()
            pods.subscribe(self._pod_changed)
            async with running(lambda: self._send(session)):
                try:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(seconds):
                            await (
                                self._restart() if self._event == "rollout" else self._evict(pods)
                            )
                            while not recovered():
                                await asyncio.sleep(0.1)
                            self._result.finished = True
                finally:
                    if not self._result.finished:
                        await self._leave(say)
                await asyncio.sleep(_AFTERWARDS_SECONDS)
                self._enough.set()
                await self._answered.wait()
        self._result.timeline.sort()
        return self._result

    async def _restart(self) -> None:
        stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": timestamp(clock.now())}}
        path = self._kind.at(self._pods[0].namespace, self._name)
        await self._client.patch(path, {"spec": {"template": {"metadata": stamp}}})

    async def _evict(self, pods: Informer[Pod]) -> None:
        pod, refusals = self._pods[0], 0
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        body = eviction | {"deleteOptions": {"preconditions": {"uid": pod.uid}}}
        while (now := pods.get(pod.key)) and now.uid == pod.uid and now.active:
            try:
                await self._client.within(60).create(PODS.at(*pod.key, "eviction"), body)
            except NotFound:
                pass
            except TooManyRequests as refusal:
                refusals = 0 if traffic.is_marked(now) else refusals + 1
                if refusals == _MAX_REFUSALS:
                    raise Problem(f"nothing was evicted: {refusal}") from None
            await asyncio.sleep(_RETRY_SECONDS)

    async def _leave(self, say: Callable[[str], None]) -> None:
        """Take back an eviction that podsteward would else finish. A rollout cannot be taken back."""
        if self._event == "rollout":
            say(
                "the restart goes on by itself, as any rollout does; `kubectl rollout status` follows it"
            )
            return
        pod = self._pods[0]
        with suppress(ApiError):
            if (
                traffic.is_marked(now := await self._client.get(PODS.at(*pod.key), Pod))
                and now.active
            ):
                cancel = {"uid": pod.uid, "labels": {traffic.TO_DELETE: None}}
                await self._client.patch(PODS.at(*pod.key), {"metadata": cancel})
                say(f"the eviction is taken back, and pod/{pod.name} stays")

    def _is_ours(self, pod: Pod) -> bool:
        return workload_of(pod) in self._workloads

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (old is None and new and new.uid in self._uids):
            for what in _changes(old, new):
                self._note((new or old or Pod()).name, what)

    def _note(self, subject: str, what: str, at: float | None = None) -> None:
        seconds = (at or asyncio.get_running_loop().time()) - self._began
        self._result.timeline.append(Moment(seconds, subject, what))

    def _session(self) -> aiohttp.ClientSession:
        """Each request has a connection of its own, so that it meets the balancer's choice of now."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS),
            headers={"User-Agent": "podsteward-rehearse"},
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_only_once],
        )

    async def _send(self, session: aiohttp.ClientSession) -> None:
        async def one() -> None:
            began = asyncio.get_running_loop().time()
            failure = await self._request(session)
            self._result.sent += 1
            if failure:
                self._note("", failure, began)

        async with asyncio.TaskGroup() as requests:
            while not self._enough.is_set():
                requests.create_task(one())
                await asyncio.sleep(1 / self._rate)
        self._answered.set()  # Or timed out, as one to a pod that has gone does.

    async def _request(self, session: aiohttp.ClientSession) -> str:
        """Say how a request failed. A redirect may be a proxy's own answer, and so proves nothing."""
        try:
            async with session.get(self._url, allow_redirects=False) as reply:
                async for _ in reply.content.iter_any():
                    pass
                if 300 <= reply.status < 400:
                    return f"HTTP {reply.status}, a redirect; name the URL that it leads to"
                return f"HTTP {reply.status}" if reply.status >= 400 else ""
        except TimeoutError:
            return f"no answer in {_REQUEST_SECONDS} s"
        except aiohttp.ClientSSLError:
            return "its certificate is not trusted"
        except aiohttp.ClientConnectorError:
            return "no connection"
        except aiohttp.ClientError:
            return "the connection broke"


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep aiohttp from repeating a GET whose connection broke, which would hide the loss."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error


def _changes(old: Pod | None, new: Pod | None) -> Iterator[str]:
    if old is None or new is None or old.uid != new.uid:
        yield from ["gone"] if old else []
        yield from ["created"] if new else []
        return
    before = _states(old)
    yield from (each for each in _states(new) if each not in before)


def _states(pod: Pod) -> list[str]:
    states = {"out of traffic": traffic.is_out(pod), "Terminating": pod.terminating}
    return [
        *(name for name, holds in states.items() if holds),
        "Ready" if pod.ready else "not Ready",
    ]
