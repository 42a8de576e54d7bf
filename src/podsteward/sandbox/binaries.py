"""Finds the cluster's programs, and fetches from conda-forge those that are missing."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from podsteward.core.errors import Problem

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
NODE = ("kubelet", "kube-proxy")

KUBERNETES = "1.34.3"
_SERVER, _NODE = f"kubernetes-server =={KUBERNETES}", f"kubernetes-node =={KUBERNETES}"
_PACKAGES = {
    "etcd": "etcd ==3.4.16",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client =={KUBERNETES}",
    "kubelet": _NODE,
    "kube-proxy": _NODE,
}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podsteward"


def locate(
    names: Iterable[str], *, folder: Path | None, say: Callable[[str], None]
) -> dict[str, str]:
    """Each program from `folder`, else from PATH, else from the cache."""
    if folder and not folder.is_dir():
        raise Problem(f"{folder} is not a folder; name one that holds kube-apiserver and its peers")
    path = os.pathsep.join(filter(None, (str(folder or ""), os.environ.get("PATH"))))
    found = {name: shutil.which(name, path=path) for name in names}
    if not all(found.values()):
        prefix = _fetched(say)
        found = {name: each or str(prefix / "bin" / name) for name, each in found.items()}
    return {name: os.path.abspath(each or "") for name, each in found.items()}


def _fetched(say: Callable[[str], None]) -> Path:
    cache = cache_folder()
    prefix, done = cache / f"kubernetes-{KUBERNETES}", cache / f"kubernetes-{KUBERNETES}.done"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (done.exists() and all((prefix / "bin" / name).exists() for name in _PACKAGES)):
                say(
                    f"fetching Kubernetes {KUBERNETES} from conda-forge into {cache} (750 MB, once)"
                )
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(prefix, cache))
                done.touch()
    except OSError as error:
        raise Problem(f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME") from None
    return prefix


async def _install(prefix: Path, cache: Path) -> None:
    remedy = "or put etcd, kubectl and the kube-* programs on PATH or in --bin-dir"
    try:
        import rattler
    except ImportError:
        raise Problem(
            f"fetching Kubernetes needs the sandbox extra: `pip install py-rattler`, {remedy}"
        ) from None
    try:
        records = await rattler.solve(
            ["conda-forge"],
            sorted(set(_PACKAGES.values())),
            gateway=rattler.Gateway(cache_dir=cache / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no base class.
        raise Problem(
            f"cannot fetch from conda-forge: {error}. Check the network, {remedy}"
        ) from None
