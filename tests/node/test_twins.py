"""Twin pods, one probed by the kubelet and one by our agent, come to the same end."""

import asyncio
import time
from dataclasses import dataclass, field

import pytest

from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS
from podsteward.sandbox.lab import Lab, restarts, until
from tests.data.replies import ODD_REPLIES
from tests.support.api import AGENT_ONLY, events
from tests.support.witness import Witness, get, run

pytestmark = [pytest.mark.xdist_group("twins"), pytest.mark.usefixtures("agents")]

AT_ONCE = 7  # Pairs. More would make two cores time probes out.
LIVES, RESTARTS, ERRS = "lives", "restarts", "errs"
FAILING = get("/status/500")
FAILED_HOOKS = ("hook-fails", "grace-after-hung-hook")
CALL = "wget -q -O- http://127.0.0.1:8080"


@dataclass
class Case:
    end: str
    probe: dict
    flags: tuple = ()
    options: dict = field(default_factory=dict)
    grace: int | None = None  # Seconds from SIGTERM to SIGKILL.
    hook: int | None = None  # Seconds from the hook's start to SIGTERM.


def stubborn(grace, *, pod, probe=None, pre_stop=None, hook=None):
    options = {"spec": {"terminationGracePeriodSeconds": pod}, "lifecycle": {"preStop": pre_stop}}
    return Case(
        RESTARTS,
        FAILING | {"terminationGracePeriodSeconds": probe},
        ("stubborn",),
        options,
        grace,
        hook,
    )


HEADERS = [
    ("Host", "example.test"),
    ("X-Twice", "1"),
    ("X-Twice", "2"),
    ("Accept", ""),
    ("Content-Length", "5"),
    ("Host", "second"),
]
CASES = {
    "grace-after-exec-hook": stubborn(
        8, pod=18, pre_stop=run("sh", "-c", f"{CALL}/hook; sleep 10"), hook=10
    ),
    "grace-after-sleep-hook": stubborn(4, pod=14, pre_stop={"sleep": {"seconds": 10}}),
    "grace-after-hung-hook": stubborn(2, pod=60, probe=10, pre_stop=get("/hook/slow"), hook=10),
    "grace-of-probe": stubborn(5, pod=3600, probe=5),
    "grace-of-probe-longer": stubborn(9, pod=3, probe=9),
    "grace-floor": stubborn(2, pod=60, probe=1),
    "grace-zero-skips-hook": stubborn(2, pod=0, pre_stop=get("/hook")),
    "hook-status-ignored": stubborn(3, pod=3, pre_stop=get("/hook/status/500"), hook=0),
    "hook-fails": stubborn(3, pod=3, pre_stop=run("false")),
    "http-200": Case(LIVES, get("/status/200")),
    "http-399": Case(LIVES, get("/status/399")),
    "http-400": Case(RESTARTS, get("/status/400")),
    "http-refused": Case(RESTARTS, get("/", port=1)),
    "http-timeout": Case(RESTARTS, get("/slow") | {"timeoutSeconds": 1}),
    "http-flapping": Case(LIVES, get("/flap")),
    "http-big-body": Case(LIVES, get("/big")),
    "http-cut-body": Case(ERRS, get("/cut")),
    "http-wire": Case(
        LIVES,
        get("a b/é/$(CODE)?q=1&r=%2F", httpHeaders=[{"name": n, "value": v} for n, v in HEADERS]),
    ),
    "https": Case(LIVES, get("/", scheme="HTTPS"), ("tls",)),
    "https-to-plain": Case(RESTARTS, get("/", scheme="HTTPS", port=8081)),
    "redirect-to-200": Case(LIVES, get("/to/200")),
    "redirect-to-500": Case(RESTARTS, get("/to/500")),
    "redirect-elsewhere": Case(LIVES, get("/to/elsewhere")),
    "redirect-loop": Case(RESTARTS, get("/to/loop")),
    "port-named": Case(RESTARTS, get("/status/500", port="http")),
    "port-unknown": Case(ERRS, get("/", port="absent")),
    "tcp-open": Case(LIVES, {"tcpSocket": {"port": "http"}}),
    "tcp-closed": Case(RESTARTS, {"tcpSocket": {"port": 1}}),
    "grpc-serving": Case(LIVES, {"grpc": {"port": 9090}}, ("grpc",)),
    "grpc-not-serving": Case(RESTARTS, {"grpc": {"port": 9090, "service": "sick"}}, ("grpc",)),
    "grpc-closed": Case(RESTARTS, {"grpc": {"port": 1}, "timeoutSeconds": 1}),
    "exec-variables": Case(
        LIVES,
        run(
            "sh",
            "-c",
            f"test '$(NODE)|$$(CODE)|$(ABSENT)' = \"|\\$\"'(CODE)|$''(ABSENT)' && {CALL}/status/$(CODE)",
        ),
    ),
    "exec-fails": Case(RESTARTS, run("false")),
    "exec-timeout": Case(RESTARTS, run("sleep", "20") | {"timeoutSeconds": 1}),
    "exec-missing-binary": Case(ERRS, run("/absent")),
    "initial-delay": Case(RESTARTS, FAILING | {"initialDelaySeconds": 12}),
    "startup-gate": Case(RESTARTS, FAILING, ("late",)),
    "native-sidecar": Case(RESTARTS, FAILING, options={"sidecar": True}),
} | {
    f"odd-{name}": Case(
        {"success": LIVES, "failure": RESTARTS, "error": ERRS}[outcome], get(f"/odd/{name}")
    )
    for name, (outcome, _) in ODD_REPLIES.items()
}


@dataclass
class Fate:
    pod: Pod
    lives: list
    notes: dict


async def _live(lab, witness, name, case, opt_in):
    await lab.create(
        PODS, name, **witness.pod(case.probe, *case.flags, annotations=opt_in, **case.options)
    )
    path = PODS.at(lab.namespace, name)

    async def ended():
        if restarts(await lab.client.get(path, Pod)):
            # Events come in order, but may come late.
            last = "FailedPreStopHook" if name.startswith(FAILED_HOOKS) else "Killing"
            return await events(lab, last, name)
        if case.end == ERRS:  # The two count their Events differently, so wait out the threshold.
            return (
                any("Liveness" in each["note"] for each in await events(lab, "Unhealthy", name))
                and witness.lives[name]
                and age(witness.lives[name][0]) > 10
            )
        return (
            case.end == LIVES
            and witness.lives[name]
            and len(witness.lives[name][0].all("probe")) >= 10
        )

    try:
        await until(f"{name} to come to an end", _slowly(ended), 150)
        if name.startswith(("startup-gate", "initial-delay")):
            await witness.sees(name, "probe", life=1)
        reasons = ("Unhealthy", "Killing", "FailedPreStopHook", "ProbeWarning")
        notes = {
            r: [e["note"] for e in await events(lab, r, name) if "tartup" not in e["note"]]
            for r in reasons
        }
        return Fate(
            await lab.client.get(path, Pod),
            [type(life)(life) for life in witness.lives[name]],
            notes,
        )
    finally:
        await lab.client.delete(path, {"gracePeriodSeconds": 1})


def age(life):
    return time.time() - life.at("started") if life.all("started") else 0


def _slowly(check):
    async def slow():
        await asyncio.sleep(0.7)  # Many pods are polled at once.
        return await check()

    return slow


@pytest.fixture(scope="module")
def fates(sandbox, steward):
    steward.run_as_usual()
    steward.agents()

    async def everything():
        async with (
            Client(sandbox.connection(), rate=500) as client,
            Witness.listening(sandbox) as witness,
        ):
            lab, room = await Lab.open(client, "twins"), asyncio.Semaphore(AT_ONCE)

            async def pair(name, case):
                async with room:
                    twins = (
                        _live(lab, witness, f"{name}-{who}", case, opt_in)
                        for who, opt_in in (("kubelet", {}), ("ours", AGENT_ONLY))
                    )
                    return name, await asyncio.gather(*twins, return_exceptions=True)

            fates = dict(await asyncio.gather(*(pair(*each) for each in CASES.items())))
            await lab.close()
            return fates

    return asyncio.run(everything())


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", CASES)
def test_twins(fates, name):
    case, (kubelet, ours) = CASES[name], fates[name]
    for fate in (kubelet, ours):
        if isinstance(fate, Exception):
            raise fate
        life = fate.lives[0]
        assert bool(restarts(fate.pod)) == (case.end == RESTARTS), fate.notes
        assert not life.all("probe") or life.at("started") < life.at("probe")
        if case.end == ERRS:
            # From the tenth different message on, the kubelet puts a preface before each.
            notes = fate.notes["Unhealthy"]
            assert [note for note in notes if "Liveness probe errored" not in note] == []
        if case.grace:
            # Each whole second that a hook is slow to start comes off the grace period.
            least = max(case.grace - 3 * bool(case.options["lifecycle"]["preStop"]), 2) - 0.8
            assert least < life.at("death") - life.at("sigterm") < case.grace + 7
            assert len(life.all("hook")) == (case.hook is not None)
        if case.hook is not None:
            assert case.hook - 1.5 < life.at("sigterm") - life.at("hook") < case.hook + 7
    assert "apps.kruise.io/container-probe-context" in ours.pod.annotations
    assert set(ours.notes["Killing"]) == set(kubelet.notes["Killing"])
    for reason in ("FailedPreStopHook", "ProbeWarning"):
        assert bool(ours.notes[reason]) == bool(kubelet.notes[reason]), reason


def test_both_send_the_same_request(fates):
    kubelet, ours = (fate.lives[0].all("probe")[0]["head"] for fate in fates["http-wire"])
    assert (ours[0], sorted(ours[1:])) == (kubelet[0], sorted(kubelet[1:]))


def test_the_threshold_is_the_kubelets_plus_one_last_look(fates):
    counts = [
        sum(p["at"] < fate.lives[0].at("sigterm") for p in fate.lives[0].all("probe"))
        for fate in fates["http-400"]
    ]
    assert counts[0] == 3 and counts[1] >= 4
    assert [set(fate.notes["Unhealthy"]) for fate in fates["http-400"]] == [
        {"Liveness probe failed: HTTP probe failed with statuscode: 400"}
    ] * 2


def test_the_initial_delay_and_the_startup_gate_hold_for_each_container(fates):
    for fate in fates["initial-delay"]:
        # Without the delay, the first probe would come within 2 s of the start-up.
        assert all(life.at("probe") - life.at("start") > 4 for life in fate.lives[:2])
    for fate in fates["startup-gate"]:
        assert fate.lives[1].at("started") < fate.lives[1].at("probe")
