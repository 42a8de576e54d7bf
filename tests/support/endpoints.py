import time
from contextlib import asynccontextmanager

from podsteward.core.objects import Object
from podsteward.kube.resources import ENDPOINT_SLICES
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running


class Slice(Object, frozen=True):
    endpoints: list[dict] | None = None


class EndpointHistory:
    """Which pods a namespace's Services send to, and when each last left them."""

    def __init__(self, slices):
        self.in_service, self.left = set(), {}
        slices.subscribe(self._changed)

    @classmethod
    @asynccontextmanager
    async def of(cls, lab):
        slices = Informer(lab.client, ENDPOINT_SLICES, Slice, namespace=lab.namespace)
        async with running(slices.run):
            await slices.synced.wait()
            yield cls(slices)

    def _changed(self, old, new):
        before, after = (
            {
                e["targetRef"]["uid"]
                for e in (each and each.endpoints) or ()
                if e["conditions"]["ready"]
            }
            for each in (old, new)
        )
        self.in_service = (self.in_service - before) | after
        self.left |= dict.fromkeys(before - after, time.time())
