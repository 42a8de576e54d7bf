"""When a ReplicaSet's delete of the pod that we added is refused."""

from dataclasses import dataclass

import msgspec
import pytest

from podsteward.core.details import DetailedWorkload
from podsteward.core.review import Request
from podsteward.core.verdict import PASS
from podsteward.features.drain import keys
from podsteward.features.drain.webhook.removals import Removals
from podsteward.kube.errors import Forbidden, ServerError
from podsteward.runtime import clock
from podsteward.runtime.feature import Inherited
from podsteward.runtime.pipeline import Wait
from podsteward.runtime.store import Store
from tests.support.objects import NOW, condition, owner, pod, view
from tests.unit.test_drain_rules import SETTINGS, gated

OWNED = {"ownerReferences": owner("ReplicaSet")}
READY, UNREADY = condition("Ready", "True", -59), condition("Ready", "False", -600)
TAINTED = condition("DisruptionTarget", "True", reason="DeletionByTaintManager")


@dataclass
class Server:
    """What the API server holds. `replicas` may be the error that a read of the ReplicaSet gets."""

    pods: list
    replicas: object

    def unthrottled(self):
        return self

    def within(self, _):
        return self

    async def list_all(self, *_):
        return self.pods

    async def find(self, path, kind):
        if kind is not DetailedWorkload:
            return next((each for each in self.pods if path.endswith(f"/{each.name}")), None)
        if isinstance(self.replicas, Exception):
            raise self.replicas
        return view(kind, {"spec": {"replicas": self.replicas}})


@pytest.mark.parametrize(
    ("conditions", "others", "replicas", "refusal"),
    [
        ([UNREADY], [gated("old", marked=-5, **OWNED)], 1, "Replacing"),
        ([UNREADY], [gated("old", **OWNED)], 1, None),  # The drain was cancelled.
        ([READY], [], 1, "Replacing"),  # The request is late.
        ([UNREADY], [], 1, "Replacing"),
        ([condition("Ready", "True", -60)], [], 1, None),
        ([READY], [], 0, None),
        ([READY], [gated("other", **OWNED)], 1, None),
        ([READY], [gated("next", marked=-5, **OWNED), gated("its", **OWNED)], 2, "Replacing"),
        ([UNREADY, TAINTED], [], 1, None),  # Taint eviction may have the same user's name.
        ([READY], [], ServerError("etcd is busy"), "Busy"),
        ([READY], [], Forbidden("no"), None),
    ],
)
async def test_a_replacement_goes_only_if_it_is_spare(
    monkeypatch, conditions, others, replicas, refusal
):
    monkeypatch.setattr(clock, "now", lambda: NOW)
    new = pod(status={"conditions": conditions}, annotations={keys.REPLACES: "old"}, **OWNED)
    removals = Removals(
        SETTINGS,
        client=Server([new, *others], replicas),
        pods=[Store()],
        webhooks=Store(),
        inherited=Inherited(),
        leader=None,
        home="home",
    )
    request = {
        "uid": "u",
        "operation": "DELETE",
        "userInfo": {"username": "system:kube-controller-manager"},
        "oldObject": msgspec.to_builtins(new),
    }
    verdict = await removals.answer(view(Request, request), Wait(), act=True)
    assert verdict.reason == refusal if refusal else verdict is PASS
