"""Proves that an installation works, part by part."""

from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from cryptography import x509

from podsteward.certs import rotation
from podsteward.certs import targets as cert_targets
from podsteward.core import secret_path
from podsteward.core.errors import Problem
from podsteward.core.lease import LEADER_LEASE, STUCK, Lease
from podsteward.core.objects import Object, timestamp
from podsteward.core.pod import Pod
from podsteward.core.review import KeptDraft
from podsteward.core.text import quoted, some_of
from podsteward.core.trust import SERVICE, Secret, Webhooks
from podsteward.core.workload import Workload
from podsteward.kube import own_objects
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Forbidden, Unauthorized, Unreachable
from podsteward.kube.resources import DEPLOYMENTS, LEASES, PODS, SECRETS
from podsteward.manager import manifests
from podsteward.manager.config import Config, in_file_order
from podsteward.manager.install import OWNER
from podsteward.manager.rights import OPTIONAL
from podsteward.ops.coverage import coverage
from podsteward.ops.dry_run import dry_run
from podsteward.ops.feature_status import SWITCH_ON, StatusReader
from podsteward.runtime import clock
from podsteward.runtime.cluster import ListedCluster, Selection
from podsteward.runtime.feature import logs_command

# As in the chart.
_CONFIG, _WEBHOOKS = (
    "podsteward.io/config",
    "app.kubernetes.io/component=webhook",
)


_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


@dataclass(frozen=True, slots=True)
class Result:
    category: str
    message: str
    remedy: str = ""  # Empty if it passed.


# A message, and a remedy unless all is well.
_Verdicts = AsyncIterator[tuple[str, str]]


class _WithoutStores(ListedCluster):
    """_WithoutStores is a check's cluster. Nothing would fill a store, so it refuses to make one."""

    def _open(self, selection: Selection[Any]) -> NoReturn:
        raise TypeError("a check reads through context.client, and has no stores")


class Checks:
    """Checks runs the parts of `podsteward check`."""

    def __init__(self, client: Client, config: Config, namespace: str) -> None:
        self._client, self._config, self._namespace = client, config, namespace

    async def run(self, only: Collection[str] = (), *, will_retry: bool = False) -> list[Result]:
        categories: dict[str, Callable[[], _Verdicts]] = {
            "admission": self._admission,
            "certificates": self._certificates,
            "leader": self._leader,
            "rights": self._rights,
        }
        for feature in in_file_order():
            context = self._config.context(feature, _WithoutStores(self._client))
            categories |= {name: partial(check, context) for name, check in feature.checks.items()}
        categories["coverage"] = self._coverage
        if unknown := [name for name in only if name not in categories]:
            raise Problem(
                f"there is no part {quoted(unknown[0])}; name one of {', '.join(categories)}"
            )
        results: list[Result] = []
        for name in only or categories:
            if name == "coverage" and will_retry and any(each.remedy for each in results):
                continue  # It lists every pod.
            results += [each async for each in _results(name, categories[name]())]
        return results

    def trial(self, name: str, seconds: float) -> AsyncIterator[Result]:
        """Run the named feature's trial, and give each result as it comes."""
        feature = next(each for each in in_file_order() if each.name == name)
        assert feature.trial
        context = self._config.context(feature, _WithoutStores(self._client))
        return _results(name, feature.trial(context, seconds))

    def _logs(self, role: str) -> str:
        return logs_command(self._config.namespace, role)

    async def _configurations(self) -> dict[str, Webhooks | None]:
        return {
            name: await self._client.find(kind.at(name=name), Webhooks)
            for kind, name, _ in own_objects.CONFIGURATIONS
        }

    async def _admission(self) -> _Verdicts:
        configurations = await self._configurations()
        absent = [name for name, found in configurations.items() if not found]
        for kind, body in manifests.guard_policies(self._config):
            if not await self._client.find(kind.at(name=body["metadata"]["name"]), Object):
                absent.append(f"{kind.kind} {body['metadata']['name']}")
        if absent:
            yield f"webhooks or guard policies are absent: {some_of(absent)}", SWITCH_ON
            return
        if old := await self._outdated_replicas():
            message = f"webhook replicas still answer by an older configuration: {some_of(old)}"
            yield message, f"wait for the rollout, or see why it is stuck: {self._logs('webhook')}"
            return
        if plain := _hooks_without_secret(
            configurations[own_objects.VALIDATING_NAME] or Webhooks()
        ):
            yield (
                f"reviews from {some_of(plain)} carry no secret, so nothing is drained",
                "see that a controller leads; for a webhook of your own, see docs/security.md",
            )
            return
        yield await dry_run(self._client, self._config, self._namespace, logs=self._logs("webhook"))

    async def _outdated_replicas(self) -> list[str]:
        """Name the webhook replicas that run an older configuration.

        One dry run meets one replica. A terminating one still answers for a while.
        """
        home = self._config.namespace
        deployment = await self._client.find(DEPLOYMENTS.at(home, SERVICE), Workload)
        if deployment is None:
            return []
        wanted = deployment.spec.template.metadata.annotations.get(_CONFIG)
        pods = await self._client.list_all(PODS.at(home), Pod, {"labelSelector": _WEBHOOKS})
        return [p.name for p in pods if not p.finished and p.annotations.get(_CONFIG) != wanted]

    async def _certificates(self) -> _Verdicts:
        found = [each for each in (await self._configurations()).values() if each]
        remedy, now = f"see that the certificate manager runs: {self._logs('certs')}", clock.now()
        bundles = [rotation.read_bundle(bundle) for each in found for bundle in each.bundles]
        if not all(any(now < ca.not_valid_after_utc for ca in bundle) for bundle in bundles):
            yield "a webhook's caBundle is empty, unreadable or expired", remedy
        elif any(OWNER in each.annotations for each in found):
            yield "`podsteward run` has made its own", ""
        else:
            path = SECRETS.at(self._config.namespace, cert_targets.SECRET)
            secret = await self._client.find(path, Secret)
            leaf = rotation.read_leaf(secret.data) if secret else None
            message, good = _judge(leaf, bundles)
            yield message, "" if good else remedy
            selector = {"labelSelector": "app.kubernetes.io/component=certs"}
            pods = await self._client.list_all(PODS.at(self._config.namespace), Pod, selector)
            if pods and not any(pod.ready for pod in pods):
                yield "the certificate manager is not ready, so its work may be stuck", remedy

    async def _coverage(self) -> _Verdicts:
        """Fail for pods that admission missed. Other gaps are by design, or have a check of their own."""
        switched_off = not any((await self._configurations()).values())
        reader = StatusReader(self._client, self._config, "", KeptDraft, switched_off=switched_off)
        await reader.read()
        features = coverage(reader, None, "", clock.now())
        for feature, gap in (
            gaps := [(each.feature, gap) for each in features for gap in each.gaps]
        ):
            if gap.state in ("Missed", "SwitchedOff"):
                yield f"{feature}: {gap}", gap.remedy
            else:
                yield f"{feature}: {gap}; {gap.remedy}", ""
        if reader.unread:
            yield f"you may not list {some_of(reader.unread)}, so some pods may be left out", ""
        elif not gaps:
            yield "every pod that opted in is covered", ""

    async def _rights(self) -> _Verdicts:
        """Name the rights that our roles lack, of those without which they still run."""
        home, lacking = self._config.namespace, []
        if not await self._client.find(DEPLOYMENTS.at(home, SERVICE), Object):
            yield "podsteward runs with the rights of whoever started it", ""
            return
        for role, resource, loss in OPTIONAL:
            user = f"system:serviceaccount:{home}:podsteward-{role}"
            groups = [
                "system:serviceaccounts",
                f"system:serviceaccounts:{home}",
                "system:authenticated",
            ]
            review = {"spec": {"user": user, "groups": groups, "resourceAttributes": resource}}
            try:
                answer = await self._client.create(_ACCESS_REVIEWS, review)
            except Forbidden:
                yield "you may not ask what podsteward's roles may do", ""
                return
            if not answer["status"]["allowed"]:
                what = "/".join(filter(None, map(resource.get, ("resource", "subresource"))))
                lacking.append(f"the {role} may not {resource['verb']} {what}, so {loss}")
        for message in lacking:
            yield message, "grant it, as the chart's files/roles.yaml does"
        if not lacking:
            yield "the roles may read workloads of any kind, and when a node ends", ""

    async def _leader(self) -> _Verdicts:
        lease = await self._client.find(LEASES.at(self._config.namespace, LEADER_LEASE), Lease)
        if lease and (holder := lease.holder(clock.now())):
            yield f"{holder.partition('_')[0]} leads the controllers", ""
            if stuck := lease.annotations.get(STUCK):
                remedy = (
                    f"mend the cause; the retries go on, and {self._logs('controller')} has all"
                )
                yield f"this work keeps failing: {stuck}", remedy
        else:
            message = "no controller leads, so new pods get no gate, and gangs and drains wait"
            yield (
                message,
                f"see that one runs, and this machine's clock: {self._logs('controller')}",
            )


async def _results(category: str, verdicts: _Verdicts) -> AsyncIterator[Result]:
    try:
        async for verdict in verdicts:
            yield Result(category, *verdict)
    except (Unauthorized, Unreachable):
        raise
    except Forbidden as error:
        yield Result(category, str(error), "use an account that has this right")
    except ApiError as error:
        yield Result(category, str(error), "try again, and read the API server's log")


def _judge(
    leaf: x509.Certificate | None, bundles: list[list[x509.Certificate]]
) -> tuple[str, bool]:
    if leaf is None:
        return f"the Secret {cert_targets.SECRET} holds no usable pair", False
    if not all(any(rotation.issued_by(leaf, ca) for ca in bundle) for bundle in bundles):
        return "a webhook's caBundle does not hold the serving certificate's CA", False
    due, ends = rotation.renewal_time(leaf), leaf.not_valid_after_utc
    if clock.now() > due + (ends - due) / 4:
        return f"the serving certificate was not renewed, and ends at {timestamp(ends)}", False
    return f"the serving certificate is trusted, and lasts until {timestamp(ends)}", True


def _hooks_without_secret(configuration: Webhooks) -> list[str]:
    return [
        each.name
        for each in configuration.webhooks
        if each.side_effects != "None" and not secret_path.has_secret(each.client_config.path)
    ]
