"""Random small clusters and gangs, and the scheduler's filters written out plainly to judge them.

The filters share no rule with podsteward. The cluster tier holds them against the real scheduler.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import product

from podsteward.features.gang.crds import QUEUES
from podsteward.kube.resources import RESOURCE_CLAIMS
from tests.support import claims

GPU, HOST, ZONE, CASE = "example.com/card", "kubernetes.io/hostname", "test/zone", "test/case"
GROUP = "volcano.sh/nodegroup-name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Case:
    nodes: dict  # By name: its labels and what it has.
    residents: list  # Pods that have a node.
    members: list
    topology: bool  # The gang must stay within one zone.
    objects: list = field(default_factory=list)  # What its claims and its queue take.
    offers: dict = field(default_factory=dict)  # By node: its devices' models, and its volumes.
    asks: dict = field(default_factory=dict)  # By role: the same.
    groups: list | None = None  # The node groups of its queue.


def random_case(seed):
    chance, name = random.Random(seed), f"c{seed}"
    nodes = {}
    for node in (f"{name}-{n}" for n in range(chance.randint(2, 5))):
        labels = {HOST: node, CASE: name, ZONE: f"{name}-{chance.choice('xyz'[: 2 + seed % 2])}"}
        nodes[node] = (labels, {GPU: chance.choice([2, 3, 4, 4, 6]), "cpu": chance.choice([4, 8])})

    def rules(role, chances):
        """Each rule is about the gang, one of its roles, or the pods that were there before."""

        def term():
            about = chance.choice(
                [{"role": role}, {"role": role}, {"gang": name}, {"role": "a"}, {"role": "old"}]
            )
            selector = {"matchLabels": about | {CASE: name}}
            return {"topologyKey": chance.choice([HOST, ZONE]), "labelSelector": selector}

        spec = {"affinity": {}, "topologySpreadConstraints": []}
        for kind, likely in (("podAntiAffinity", 0.25), ("podAffinity", 0.15)):
            if chance.random() < likely * chances:
                spec["affinity"][kind] = {REQUIRED: [term()]}
        for key in (ZONE, HOST):
            if chance.random() < 0.2 * chances:
                skew = {"maxSkew": chance.choice([1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule"}
                spec["topologySpreadConstraints"].append(term() | skew | {"topologyKey": key})
        return spec

    def template(role, gpus, chances):
        resources = {"limits": {GPU: gpus, "cpu": chance.choice([1, 1, 2])}}
        ports = [{"containerPort": 80, "hostPort": 8000}] * (chance.random() < 0.12)
        container = {"name": "c", "image": "none", "resources": resources, "ports": ports}
        spec = {"containers": [container], "nodeSelector": {CASE: name}} | rules(role, chances)
        spec["tolerations"] = [{"key": CASE, "operator": "Exists"}]
        return {"role": role, CASE: name} | ({} if role == "old" else {"gang": name}), spec

    residents = []
    for node in chance.sample(sorted(nodes), chance.randint(0, 2)):
        labels, spec = template("old", 1, 0.7)
        metadata = {"name": f"{node}-old", "labels": labels}
        residents.append({"metadata": metadata, "spec": spec | {"nodeName": node}})
    members, chances = [], chance.choice([0, 1, 1, 1.5])
    for role in "abc"[: chance.choice([1, 2, 2, 3])]:
        labels, spec = template(role, chance.choice([1, 1, 1, 2, 2, 3, 4]), chances)
        for number in range(chance.randint(1, 3 if role != "c" else 1)):
            members.append(
                {"metadata": {"name": f"{name}-{role}{number}", "labels": labels}, "spec": spec}
            )
    return Case(nodes, residents, members, chance.random() < 0.15)


def with_claims(case, seed, namespace):
    """Give a case devices, volumes and node groups."""
    chance, name = random.Random(-seed), f"{namespace[-4:]}-c{seed}"
    driver, made = f"{name}.test", case.objects
    made += [claims.device_class(name, driver), claims.storage_class(name)]
    for node, (labels, has) in case.nodes.items():
        has[GPU], labels[GROUP] = has[GPU] + 4, chance.choice("ppq")  # So that the claims decide.
        kinds = chance.choice(["a", "a", "b", "ab"])
        models = [chance.choice(kinds) for _ in range(chance.choice([0, 2, 4, 4, 6]))]
        offer = case.offers[node] = {
            "models": models,
            "local": chance.randint(0, 3),
            "attached": chance.randint(1, 3),
        }
        made += [claims.resource_slice(driver, node, map(claims.device, models))] if models else []
        made += [
            claims.volume(f"{name}-{node}-{n}", name, node=node) for n in range(offer["local"])
        ]
        made.append(claims.csi_node(node, driver, offer["attached"]))
    for role in sorted({pod["metadata"]["labels"]["role"] for pod in case.members}):
        one, two = chance.choice([1, 1, 2]), chance.choice([1, 2])
        wishes = chance.choice(
            [
                [],
                [(one, None)],
                [(one, None)],
                [(one, "a")],
                [(one, "b")],
                [("all", None)],
                [(one, "a"), (two, "b")],
            ]
        )
        shared = bool(wishes) and chance.random() < 0.15
        ask = {
            "wishes": wishes,
            "shared": shared,
            "volume": chance.choice(["", "", "local", "attached"]),
        }
        case.asks[role], own = ask, f"{name}-{role}"
        spec = wishes and claims.devices(*(claims.wish(name, *each, driver) for each in wishes))
        made += [(RESOURCE_CLAIMS, {"name": own}, {"spec": spec})] if shared else []
        made += [claims.claim_template(own, spec)] if wishes and not shared else []
        for pod in (each for each in case.members if each["metadata"]["labels"]["role"] == role):
            disk = f"{name}-{pod['metadata']['name']}"
            pod["spec"] = pod["spec"] | (
                claims.claiming(own, shared=shared and own) if wishes else {}
            )
            pod["spec"] |= claims.mounting(disk) if ask["volume"] else {}
            if ask["volume"] == "local":
                made.append(claims.volume_claim(disk, name))
            elif ask["volume"]:
                bound = {"claimRef": {"namespace": namespace, "name": disk}}
                made += [
                    claims.volume(disk, "", driver=driver, **bound),
                    claims.volume_claim(disk, "", volumeName=disk),
                ]
    if chance.random() < 0.3:
        case.groups = ["p"]
        made.append(
            (
                QUEUES,
                {"name": name},
                {"spec": {"affinity": {"nodeGroupAffinity": {REQUIRED: ["p"]}}}},
            )
        )
    return case


def _serves_claims(case, pod, node, placed):
    """Is there some way to give each pod on the node its devices and volumes?"""

    def role(each):
        return each["metadata"]["labels"]["role"]

    ask, offer = case.asks[role(pod)], case.offers[node]
    if ask["shared"] and any(role(other) == role(pod) and where != node for other, where in placed):
        return False
    roles = [
        role(each)
        for each, where in (*placed, (pod, node))
        if where == node and role(each) != "old"
    ]
    volumes = Counter(case.asks[each]["volume"] for each in roles)
    users = [r for n, r in enumerate(roles) if not (case.asks[r]["shared"] and r in roles[:n])]
    has = Counter(offer["models"])

    def is_enough(choice):
        wanted = Counter()
        for count, model in choice:
            wanted[model] += max(has.total(), 1) if count == "all" else count
        return wanted.total() <= has.total() and all(wanted[each] <= has[each] for each in "ab")

    choices = product(*filter(None, (case.asks[each]["wishes"] for each in users)))
    return all(volumes[each] <= offer[each] for each in ("local", "attached")) and any(
        map(is_enough, choices)
    )


def _selects(term, pod):
    return term["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def _terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])


def _is_selected(case, pod, node):
    wanted = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    fields = wanted["nodeSelectorTerms"][0]["matchExpressions"] if wanted else ()
    assert all(each["operator"] == "NotIn" for each in fields)
    if case.groups and case.nodes[node][0][GROUP] not in case.groups:
        return False
    return pod["spec"]["nodeSelector"].items() <= case.nodes[node][0].items() and not any(
        node in each["values"] for each in fields
    )


def is_open(case, pod, node, placed):
    """Could the scheduler put the pod on that node? `placed` is pairs of a pod and its node."""

    def together(key, other):
        return case.nodes[node][0][key] == case.nodes[other][0][key]

    here = [
        each["spec"]["containers"][0] for each, where in (*placed, (pod, node)) if where == node
    ]
    used = sum((Counter(each["resources"]["limits"]) for each in here), Counter())
    if not _is_selected(case, pod, node) or used - Counter(case.nodes[node][1]):
        return False
    if case.asks and not _serves_claims(case, pod, node, placed):
        return False
    if sum(bool(each["ports"]) for each in here) > 1:
        return False
    for other, where in placed:
        for one, two in ((pod, other), (other, pod)):
            if any(
                _selects(t, two) and together(t["topologyKey"], where)
                for t in _terms(one, "podAntiAffinity")
            ):
                return False
    for term in _terms(pod, "podAffinity"):
        found = [where for other, where in placed if _selects(term, other)]
        if not (
            any(together(term["topologyKey"], w) for w in found) if found else _selects(term, pod)
        ):
            return False
    for spread in pod["spec"]["topologySpreadConstraints"]:
        key = spread["topologyKey"]
        counted = [each for each in case.nodes if _is_selected(case, pod, each)]
        counts = {case.nodes[each][0][key]: 0 for each in counted}
        for other, where in placed:
            if where in counted and _selects(spread, other):
                counts[case.nodes[where][0][key]] += 1
        if (
            counts[case.nodes[node][0][key]] + _selects(spread, pod) - min(counts.values())
            > spread["maxSkew"]
        ):
            return False
    return True


def endings(case, members):
    """Yield, for every way in which the scheduler could go about it, how many pods are left over."""
    return (len(members) - len(each) for each in landings(case, members))


def landings(case, members):
    """Yield, for each of those ways, the nodes of the pods that it places, by their index."""
    start = [(pod, pod["spec"]["nodeName"]) for pod in case.residents]
    kinds = [repr((pod["metadata"]["labels"], pod["spec"] | {"volumes": ()})) for pod in members]
    seen, stack = set(), [{}]
    while stack:
        chosen = stack.pop()
        placed = start + [(members[n], node) for n, node in chosen.items()]
        waiting = {kinds[n]: n for n in range(len(members)) if n not in chosen}
        moves = [
            chosen | {n: node}
            for n in waiting.values()
            for node in case.nodes
            if is_open(case, members[n], node, placed)
        ]
        if not moves:
            yield chosen
        for move in moves:
            if (state := tuple(sorted((kinds[n], node) for n, node in move.items()))) not in seen:
                seen.add(state)
                stack.append(move)


def could_fit(case):
    def within(zone):
        return [
            pod | {"spec": pod["spec"] | {"nodeSelector": pod["spec"]["nodeSelector"] | zone}}
            for pod in case.members
        ]

    zones = [{ZONE: zone} for zone in {labels[ZONE] for labels, _ in case.nodes.values()}]
    return any(0 in endings(case, within(zone)) for zone in (zones if case.topology else [{}]))
