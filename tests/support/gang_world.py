"""A whole cluster's life with no API server: the real rules, and simple stand-ins for Kubernetes.

Owners make pods, a careless scheduler places them, and kubelets end them, one step at a time.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from random import Random

from podsteward.core import devices as views
from podsteward.core import storage
from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.controller.snapshot import Snapshots
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.actions import job_actions, needless_gates
from podsteward.features.gang.rules.group.api import PodGroup, PriorityClass, Queue
from podsteward.features.gang.rules.group.automatic import automatic_group, obsolete
from podsteward.features.gang.rules.group.hold import admit_member
from podsteward.features.gang.rules.group.membership import (
    failing,
    gated,
    group_of,
    releasing,
    suspending,
)
from podsteward.features.gang.rules.group.patches import group_patch
from podsteward.features.gang.rules.queue.cycle import admission_pass
from podsteward.features.gang.rules.queue.ledger import Autoscaling
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.tenants import Tenants
from podsteward.kube import resources
from podsteward.kube.resources import PODS
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.workloads import Workloads
from podsteward.scheduling.nodes import Eligibility
from podsteward.scheduling.requests import effective_requests, placement_of
from podsteward.scheduling.steering import Steering
from podsteward.workloads.kinds import JOB, REPLICA_SET
from tests.support.objects import at, condition, merged, owner, view
from tests.support.random_gangs import HOST, REQUIRED

STEP, FOR_EVER = 5, 10**9
DESIRED = "deployment.kubernetes.io/desired-replicas"
REVISION = "deployment.kubernetes.io/revision"


@dataclass
class Rollout:
    replicas: int
    unavailable: int
    sets: list  # The names of its ReplicaSets, the newest last.


class World:
    def __init__(self, *gpus, seed=0, crashes=0.0, **settings):
        self.chance, self.crashes = Random(seed), crashes
        self.settings, cluster = GangSettings(**settings), Cluster()
        self.cluster = cluster
        self.pods, self.groups = cluster.store(PODS, Pod), cluster.store(POD_GROUPS, PodGroup)
        self.workloads, self.capacity = Workloads(cluster), Capacity.of(cluster, preempts=True)
        self.jobs, self.sets = (self.workloads.stores[each] for each in (JOB, REPLICA_SET))
        self.tenants = Tenants(self.settings, cluster)
        self.index = GangIndex(
            self.settings,
            *self.tenants.follow(self.pods, self.groups, self.workloads),
            self.capacity,
            (),
        )
        self.snapshots = Snapshots(self.index, self.capacity)
        for part in (self.index, self.index.nodes, self.snapshots):
            part.subscribe(lambda *_: None)
        self.autoscaling, self.past_use = Autoscaling(), {}
        self.seconds, self._numbers = 0, count()
        self.lasts, self.started, self.rollouts, self.notices, self.decisions = {}, {}, {}, [], {}
        for number in gpus:
            self.add_node(number)

    @property
    def now(self):
        return at(self.seconds)

    def add(self, store, kind, name, *, metadata=(), namespace="ns", **fields):
        made = {"name": name, "namespace": namespace, "uid": name, "creationTimestamp": self.now}
        made = view(kind, {"metadata": made | dict(metadata), **fields})
        store.put(made.key, made)
        return made

    def patch(self, store, target, patch):
        store.put(target.key, merged(store.get(target.key), patch))

    def add_node(self, gpus, **labels):
        room = {"gpu": gpus, "cpu": 9, "pods": 99}
        status = {"allocatable": room, "conditions": [condition("Ready", "True")]}
        name = f"n{next(self._numbers)}"
        labels = {"labels": {HOST: name} | labels}
        return self.add(
            self.capacity.nodes, Node, name, namespace="", metadata=labels, status=status
        )

    def lose(self, node):
        self.capacity.nodes.put(node.key, None)
        for pod in [pod for pod in self.pods if pod.spec.node_name == node.name]:
            self.pods.put(pod.key, None)

    def queue(self, name, parent="", groups=(), annotations=(), **terms):
        spec = {key: {"gpu": number} for key, number in terms.items()}
        spec |= {"parent": parent, "affinity": {"nodeGroupAffinity": {REQUIRED: groups}}}
        spec |= {"guarantee": {"resource": spec["guarantee"]}} if "guarantee" in spec else {}
        self.add(
            self.capacity.queues,
            Queue,
            name,
            namespace="",
            spec=spec,
            metadata={"annotations": dict(annotations)},
        )

    def priority(self, name, value, **fields):
        self.add(self.capacity.priorities, PriorityClass, name, namespace="", value=value, **fields)

    def bind(self, namespace, queue):
        labels = {"labels": {keys.QUEUE: queue}}
        self.add(self.capacity.namespaces, Object, namespace, namespace="", metadata=labels)

    def template(self, app, least, queue, gpus, annotations=(), cpu=0, **spec):
        asked = {keys.MIN_MEMBER: str(least), keys.QUEUE_NAME: queue} if least else {}
        containers = [{"resources": {"requests": {"gpu": gpus, "cpu": cpu}}}]
        metadata = {"labels": {"app": app}, "annotations": asked | dict(annotations)}
        return {"metadata": metadata, "spec": {"containers": containers} | spec}

    def job(
        self,
        name,
        least,
        queue="default",
        *,
        size=None,
        completions=None,
        gpus=1,
        lasts=FOR_EVER,
        namespace="ns",
        **pod,
    ):
        size, self.lasts[name] = size or least, lasts
        template = self.template(name, least, queue, gpus, restartPolicy="Never", **pod)
        spec = {"parallelism": size, "completions": completions or size, "template": template}
        self.add(self.jobs, Workload, name, namespace=namespace, spec=spec)

    def roll(self, name, replicas, queue="default", *, least=1, gpus=1, unavailable=0):
        """Make a Deployment with a surge of one, or give it a new template."""
        rollout = self.rollouts.setdefault(name, Rollout(replicas, unavailable, []))
        rollout.sets.append(f"{name}-v{len(rollout.sets) + 1}")
        metadata = {
            "ownerReferences": owner("Deployment", name),
            "annotations": {REVISION: str(len(rollout.sets)), DESIRED: str(replicas)},
        }
        template = self.template(name, least, queue, gpus)
        spec = {"replicas": 0 if rollout.sets[1:] else replicas, "template": template}
        self.add(self.sets, Workload, rollout.sets[-1], metadata=metadata, spec=spec)

    def create(self, template, parent=None, namespace="ns"):
        """Create a pod through admission."""
        name = f"{template['metadata']['labels']['app']}-{next(self._numbers):04}"
        metadata = template["metadata"] | {"ownerReferences": parent or []}
        metadata |= {
            "name": name,
            "uid": name,
            "namespace": namespace,
            "creationTimestamp": self.now,
        }
        pod = view(
            Pod, {"metadata": metadata, "spec": template["spec"], "status": {"phase": "Pending"}}
        )
        read = self.tenants.pod(pod)
        if group := group_of(read, self.settings):
            found = self.groups.get((namespace, group))
            if admit_member(read, group, found, self.settings, admitter_active=True).edits:
                pod = merged(pod, {"spec": {"schedulingGates": [{"name": keys.GATE}]}})
        self.pods.put(pod.key, pod)

    def delete(self, pod):
        if not pod.spec.node_name or pod.finished:
            self.pods.put(pod.key, None)
        elif not pod.terminating:
            self.patch(
                self.pods, pod, {"metadata": {"deletionTimestamp": at(self.seconds + 2 * STEP)}}
            )

    def of(self, app):
        return [pod for pod in self.pods if pod.labels["app"] == app]

    def running(self, app):
        return [pod for pod in self.of(app) if pod.active and pod.spec.node_name]

    def counts(self, *apps):
        return [len(self.running(app)) for app in apps]

    def held(self, chosen=lambda pod: True):
        """The GPUs that pods have, terminating ones included."""
        placed = (pod for pod in self.pods if pod.spec.node_name and not pod.finished)
        return sum(effective_requests(pod)["gpu"] for pod in placed if chosen(pod))

    def use(self, queue):
        def queue_of(pod):
            namespace = self.capacity.namespaces.get(("", pod.namespace)) or Object()
            return namespace.labels.get(keys.QUEUE) or pod.annotations.get(keys.QUEUE_NAME)

        return self.held(lambda pod: queue_of(pod) == queue)

    def wait_of(self, app):
        mine = (each for uid, each in self.decisions.items() if uid.startswith(f"podgroup-{app}"))
        return next((each.wait for each in mine if each.wait), None)

    def reasons(self, reason):
        return [name for name, notice in self.notices if notice.reason == reason]

    def run(self, seconds, until=lambda: False):
        """Play for so long, and return whether `until` came true before."""
        for _ in range(seconds // STEP):
            if until():
                return True
            self.step()
        return bool(until())

    def step(self):
        self.seconds += STEP
        self._kubelets()
        self._owners()
        for _ in range(3):
            self._admitter()
            self._scheduler()
        for queue in self.capacity.queues:
            most = (queue.spec.capability or {}).get("gpu", FOR_EVER)
            assert self.use(queue.name) <= most, f"Queue {queue.name} is above its capability"

    def _kubelets(self):
        for pod in [pod for pod in self.pods if pod.spec.node_name and not pod.finished]:
            since = self.started.setdefault(pod.uid, self.seconds)
            if pod.terminating:
                if pod.metadata.deletion_timestamp <= self.now:
                    self.pods.put(pod.key, None)
            elif self.seconds >= since + self.lasts.get(pod.labels["app"], FOR_EVER):
                done = {
                    "phase": "Succeeded",
                    "conditions": [condition("Ready", "False", self.seconds)],
                }
                self.patch(self.pods, pod, {"status": done})
                if job := self.workloads.owner(pod):
                    self.patch(self.jobs, job, {"status": {"succeeded": job.status.succeeded + 1}})
                    self.pods.put(pod.key, None)
            elif not pod.ready:
                ready = {
                    "phase": "Running",
                    "conditions": [condition("Ready", "True", self.seconds)],
                }
                self.patch(self.pods, pod, {"status": ready})

    def _children(self, workload):
        return [
            p for p in self.pods if p.active and p.controller and p.controller.uid == workload.uid
        ]

    def _owners(self):
        for rollout in self.rollouts.values():
            self._roll(rollout)
        for job in [job for job in self.jobs if job.status.succeeded >= job.spec.completions]:
            self.jobs.put(job.key, None)
            self.groups.put((job.namespace, f"podgroup-{job.uid}"), None)
        for kind, store in ((JOB, self.jobs), (REPLICA_SET, self.sets)):
            for workload in store:
                wants, has = (
                    0
                    if workload.spec.suspend or workload.reports("FailureTarget")
                    else kind.size(workload),
                    self._children(workload),
                )
                for pod in sorted(has, key=lambda pod: not pod.ready)[wants:]:
                    self.delete(pod)
                for _ in range(wants - len(has)):
                    template = view(dict, workload.spec.template)
                    self.create(template, owner(kind.name, workload.uid), workload.namespace)

    def _roll(self, rollout):
        """Scale as the Deployment controller does."""
        *olds, new = (self.sets.get(("ns", name)) for name in rollout.sets)
        every = sum(each.spec.replicas for each in (*olds, new))
        if (more := min(rollout.replicas + 1 - every, rollout.replicas - new.spec.replicas)) > 0:
            return self.patch(self.sets, new, {"spec": {"replicas": new.spec.replicas + more}})
        unready = new.spec.replicas - sum(pod.ready for pod in self._children(new))
        if every - (rollout.replicas - rollout.unavailable) - unready > 0:
            for old in [each for each in olds if each.spec.replicas][:1]:
                self.patch(self.sets, old, {"spec": {"replicas": old.spec.replicas - 1}})
        return None

    def _admitter(self):
        for (namespace, name), pods, owners in list(self.index.groupless()):
            if made := automatic_group(name, pods, owners, self.settings):
                metadata = made[0] | {"uid": f"{name}-{next(self._numbers)}"}
                spec = {key: value for key, value in made[1].items() if value}
                self.add(
                    self.groups, PodGroup, name, namespace=namespace, metadata=metadata, spec=spec
                )
        for gang in filter(obsolete, self.index.gangs()):
            self.groups.put(gang.key, None)
        list(self.index.nodes.refresh())
        snapshot = self.snapshots.take(
            volcano_runs=False, autoscaling=self.autoscaling, past_use=self.past_use
        )
        found = self.outcome = admission_pass(snapshot, self.settings, now=self.now)
        self.decisions = {each.gang.group.name: each for each in found.decisions}
        # The index gathers gangs from a set, whose order would make a seed's crashes differ by run.
        decisions = sorted(found.decisions, key=lambda each: each.gang.key)
        stored = [each for each in decisions if each.record == each.gang.record]
        for each in (each for each in decisions if self.chance.random() >= self.crashes):
            if patch := group_patch(each, self.settings, now=self.now):
                self.patch(self.groups, each.gang.group, patch)
            if each.notice and each.record != each.gang.record:
                self.notices.append((each.gang.group.name.removeprefix("podgroup-"), each.notice))
        for each in (each for each in stored if self.chance.random() >= self.crashes):
            for pod in each.release:
                steering, cached = each.steering.get(pod.uid, Steering()), self.pods.get(pod.key)
                self.patch(self.pods, pod, releasing(pod, steering.patch(pod.spec, cached.spec)))
            for pod in each.delete:
                self.delete(pod)
            for job in (one.workload for one in each.fail):
                self.patch(self.jobs, job, failing(job, now=self.now))
            if old := each.scale_down:
                self.patch(self.sets, old, {"spec": {"replicas": old.spec.replicas - 1}})
        loose = self.index.gated_without_group()
        for pod in needless_gates((), loose, self.settings, exempt=(), active=True):
            self.patch(self.pods, pod, releasing(pod))
        jobs = job_actions(decisions, stored, self.index.suspended_jobs())
        for job in jobs.clear_start:
            self.patch(self.jobs, job, {"status": {"startTime": None}})
        for some, suspended in ((jobs.suspend, True), (jobs.resume, False)):
            for job in some:
                self.patch(self.jobs, job, suspending(job, suspended))

    def _scheduler(self):
        for pod in [p for p in self.pods if p.active and not (p.spec.node_name or gated(p))]:
            used = Counter()
            for other in (p for p in self.pods if p.spec.node_name and not p.finished):
                used.update(
                    {(other.spec.node_name, k): n for k, n in effective_requests(other).items()}
                )
            nodes = [
                node.name
                for node in self.capacity.nodes
                if Eligibility([node]).selected(placement_of(pod.spec))
                if all(
                    used[node.name, name] + n
                    <= node.status.allocatable[name] * (1000 if name == "cpu" else 1)
                    for name, n in effective_requests(pod).items()
                )
            ]
            verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            if nodes:
                self.patch(self.pods, pod, {"spec": {"nodeName": self.chance.choice(nodes)}})
            elif not pod.status.conditions:
                self.patch(self.pods, pod, {"status": {"conditions": [verdict]}})


STORES = {
    resources.DEVICE_CLASSES: ("device_classes", views.DeviceClass),
    resources.RESOURCE_SLICES: ("slices", views.ResourceSlice),
    resources.RESOURCE_CLAIMS: ("claims", views.ResourceClaim),
    resources.CLAIM_TEMPLATES: ("templates", views.ResourceClaimTemplate),
    resources.PERSISTENT_VOLUME_CLAIMS: ("volume_claims", storage.VolumeClaim),
    resources.PERSISTENT_VOLUMES: ("volumes", storage.PersistentVolume),
    resources.STORAGE_CLASSES: ("storage_classes", storage.StorageClass),
    resources.CSI_NODES: ("csi_nodes", storage.CsiNode),
}


def put(world, *objects):
    for kind, metadata, fields in objects:
        store, view = STORES[kind]
        home = "ns" if kind.namespaced else ""
        world.add(
            getattr(world.capacity.claims, store), view, metadata["name"], namespace=home, **fields
        )
