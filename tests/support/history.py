import time
from contextlib import asynccontextmanager

from podsteward.core.pod import Pod
from podsteward.kube.resources import PODS
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.sandbox.lab import until


class History:
    """Every state that a namespace's pods went through, so that a test can say "never".

    Its watch may be behind what a test has read or done. Call `catch_up` before asking what did happen.
    """

    def __init__(self, lab, pods):
        self._lab, self.pods = lab, pods
        self.moments = []  # The time, and all pods as they then were.
        pods.subscribe(lambda *_: self.moments.append((time.time(), list(pods))))

    @classmethod
    @asynccontextmanager
    async def of(cls, lab):
        pods = Informer(lab.client, PODS, Pod, namespace=lab.namespace)
        async with running(pods.run):
            await pods.synced.wait()
            yield cls(lab, pods)

    async def catch_up(self):
        """Wait until the watch has seen the pods as they are now."""
        known, listed = list(self.pods), await self._lab.pods()
        versions = {pod.uid: pod.metadata.resource_version for pod in listed}

        def is_listed(pod):
            return pod.metadata.resource_version == versions.get(pod.uid)

        await until("the history", lambda: self.ever(is_listed) == versions.keys())
        await self.gone(*(pod for pod in known if pod.uid not in versions))

    async def restart(self, *, ready):
        """Forget the past, once this watch too has seen so many pods Ready."""
        await until("the history", lambda: sum(pod.ready for pod in self.pods) == ready)
        self.moments = [(time.time(), list(self.pods))]

    def now(self, pod):
        return next((each for each in self.pods if each.uid == pod.uid), None)

    def counts(self, matches):
        return [sum(bool(matches(pod)) for pod in pods) for _, pods in self.moments]

    def ever(self, matches):
        return {pod.uid for _, pods in self.moments for pod in pods if matches(pod)}

    def when(self, pod, matches):
        return self._earliest(pod, matches)[0]

    def first(self, pod, matches):
        return self._earliest(pod, matches)[1]

    def _earliest(self, pod, matches):
        for moment, pods in self.moments:
            for each in pods:
                if each.uid == pod.uid and matches(each):
                    return moment, each
        raise AssertionError(f"{pod.name} never came to that")

    async def reaches(self, pod, matches):
        await until(f"pod {pod.name} to change", lambda: pod.uid in self.ever(matches))

    async def gone(self, *pods):
        await until("pods to go", lambda: not any(map(self.now, pods)))
