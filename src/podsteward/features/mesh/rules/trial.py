"""The pods of `check --mesh`, and what their status says."""

from podsteward.core.objects import Json
from podsteward.core.pod import ContainerState, ContainerStatus, Pod, PodStatus, Terminated, Waiting
from podsteward.core.text import printable
from podsteward.features.mesh import keys
from podsteward.features.mesh.settings import MeshSettings

APP = "check"

_STUCK = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
_IMAGE_KEYS = {
    keys.COPY_CONTAINER: "consulImage",
    keys.PROXY_CONTAINERS["envoy"]: "envoyImage",
    keys.PROXY_CONTAINERS["dataplane"]: "dataplaneImage",
}


class _Waiting(Waiting, frozen=True):
    message: str = ""


class _Terminated(Terminated, frozen=True):
    exit_code: int = 0
    message: str = ""


class _State(ContainerState, frozen=True):
    waiting: _Waiting | None = None
    terminated: _Terminated | None = None


class _ContainerStatus(ContainerStatus, frozen=True):
    state: _State = _State()
    last_state: _State = _State()


class _Status(PodStatus, frozen=True):
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class TrialPod(Pod, frozen=True):
    """TrialPod is a pod with the reasons why its containers wait or have ended."""

    status: _Status = _Status()

    @property
    def registered(self) -> bool:
        """Return whether connect-init has found the pod's entries in Consul."""
        return any(
            each.name == keys.INIT_CONTAINER
            and (end := each.state.terminated)
            and not end.exit_code
            for each in self.status.init_container_statuses
        )

    def fault(self) -> tuple[str, str] | None:
        """Return what has gone wrong with a container, and the remedy if that is about an image."""
        for each in (*self.status.init_container_statuses, *self.status.container_statuses):
            key = f"mesh.{_IMAGE_KEYS.get(each.name, 'initImage')}"
            waiting, end = each.state.waiting, each.state.terminated or each.last_state.terminated
            if waiting and waiting.reason in _STUCK:
                what = f"{each.name} is in {waiting.reason}: {_last_line(waiting.message)}"
                return what, f"set {key} to an image that the nodes can pull"
            if end and end.exit_code and self.status.phase != "Succeeded":
                what = f"{each.name} exited with {end.exit_code}: {_last_line(end.message)}"
                ours = each.name in (APP, keys.INIT_CONTAINER)
                return what.removesuffix(": "), "" if ours else f"match {key} to your Consul"
        return None

    def progress(self) -> str:
        scheduled = self.condition("PodScheduled")
        if scheduled and scheduled.status == "False":
            return "no node has room for it"
        statuses = (*self.status.init_container_statuses, *self.status.container_statuses)
        running = [each.name for each in statuses if each.state.running]
        return f"it runs {' and '.join(running) or 'no container'}"


def _last_line(text: str) -> str:
    return printable(text.strip().rpartition("\n")[2].removeprefix("error: ")[:400])


def trial_pod(
    name: str, settings: MeshSettings, args: list[str], *, seconds: int, **container: Json
) -> Json:
    """Build a pod that runs `podsteward connect-check`, and ends by itself if it is left behind."""
    amounts = {"cpu": "100m", "memory": "128Mi"}  # A quota or a LimitRange may insist.
    app = container | {
        "name": APP,
        "image": settings.init_image,
        "command": ["podsteward", "connect-check", *args],
        "resources": {"requests": amounts, "limits": amounts | {"cpu": "1"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": 65534,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    annotations = {
        keys.INJECT: "true",
        keys.TRANSPARENT_PROXY: "false",
        f"{keys.PREFIX}connect-service": name,
    }
    spec = {
        "containers": [app],
        "serviceAccountName": name,
        "restartPolicy": "Never",
        "activeDeadlineSeconds": seconds,
        "terminationGracePeriodSeconds": 2,
    }
    return {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
