"""Finds the cluster's programs, and fetches from conda-forge those that are missing."""

import asyncio
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from podsteward.core.errors import Problem
from podsteward.core.text import one_line, quoted

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
NODE = ("kubelet", "kube-proxy")

KUBERNETES = "1.34.3"
OLDEST = (1, 30)


@dataclass(frozen=True, slots=True)
class Bundle:
    """Bundle is programs that are fetched together."""

    title: str
    megabytes: int
    packages: dict[str, str]  # By program.


_CONSUL = Bundle("Consul 1.7.3", 110, {"consul": "consul ==1.7.3"})


def _kubernetes(version: str) -> Bundle:
    """Return the bundle of a version such as 1.30.3, or of the newest patch of one such as 1.30."""
    found = re.fullmatch(r"v?(([0-9]{1,3})\.([0-9]{1,3})(\.[0-9]{1,3})?)", version.strip())
    if not found or (int(found[2]), int(found[3])) < OLDEST:
        raise Problem(
            f"cannot run Kubernetes {quoted(version)}; name 1.30 or newer, as in 1.30 or {KUBERNETES}"
        )
    pin = f"=={found[1]}" if found[4] else f"{found[1]}.*"
    packages = dict.fromkeys(CONTROL_PLANE, f"kubernetes-server {pin}")
    packages |= dict.fromkeys(NODE, f"kubernetes-node {pin}")
    packages |= {"etcd": "etcd ==3.4.16", "kubectl": f"kubernetes-client {pin}"}
    return Bundle(f"Kubernetes {found[1]}", 750, packages)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podsteward"


def locate(
    names: Iterable[str],
    *,
    folder: Path | None,
    say: Callable[[str], None],
    version: str = "",
    more: Iterable[Bundle] = (),
) -> dict[str, str]:
    """Find each program in `folder`, else on PATH, else in the cache.

    With a `version` of Kubernetes, PATH is passed over, as it may hold any.
    """
    if folder and version:
        raise Problem("--bin-dir holds a version of its own; drop it, or drop --kubernetes")
    if folder and not folder.is_dir():
        raise Problem(f"{folder} is not a folder; name one that holds kube-apiserver and its peers")
    folders = (str(folder or ""), "" if version else os.environ.get("PATH"))
    found = {
        name: shutil.which(name, path=os.pathsep.join(filter(None, folders))) for name in names
    }
    for bundle in (_kubernetes(version or KUBERNETES), _CONSUL, *more):
        if missing := [name for name in bundle.packages if name in found and not found[name]]:
            prefix = _fetched(bundle, say)
            found |= {name: str(prefix / "bin" / name) for name in missing}
    return {name: os.path.abspath(each or "") for name, each in found.items()}


def _fetched(bundle: Bundle, say: Callable[[str], None]) -> Path:
    cache, stem = cache_folder(), bundle.title.lower().replace(" ", "-")
    prefix, done = cache / stem, cache / f"{stem}.done"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            programs = (prefix / "bin" / name for name in bundle.packages)
            if not (done.exists() and all(each.exists() for each in programs)):
                size = f"{bundle.megabytes} MB, once"
                say(f"fetching {bundle.title} from conda-forge into {cache} ({size})")
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(bundle, prefix, cache))
                done.touch()
    except OSError as error:
        raise Problem(f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME") from None
    return prefix


async def _install(bundle: Bundle, prefix: Path, cache: Path) -> None:
    remedy = f"or put {', '.join(bundle.packages)} in a folder and name it with --bin-dir"
    try:
        import rattler
    except ImportError:
        raise Problem(
            f"fetching {bundle.title} needs the sandbox extra: `pip install py-rattler`, {remedy}"
        ) from None
    try:
        records = await rattler.solve(
            ["conda-forge"],
            sorted(set(bundle.packages.values())),
            gateway=rattler.Gateway(cache_dir=cache / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no base class.
        raise Problem(
            f"cannot fetch {bundle.title} from conda-forge: {one_line(str(error)).strip()}. "
            f"Check the version and the network, {remedy}"
        ) from None
