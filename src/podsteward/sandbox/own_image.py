"""podsteward's image for the sandbox, from this Python and the packages that are installed beside it.

Releases are built from the Dockerfile. That takes buildah, a checkout and a network, and a demo has none.
"""

import compileall
import importlib.metadata
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import podsteward
from podsteward.sandbox.images import ENV, Layer

IMAGE = "localhost/podsteward:dev"

_PACKAGES = f"usr/local/lib/python3.{sys.version_info.minor}/site-packages"
_EXTENSIONS = ("usr/lib/*/xtables/*.so", "usr/lib*/xtables/*.so")
_SCRIPT = "#!/usr/local/bin/python3\nfrom podsteward.__main__ import main\n\nmain()\n"


def _requirements(name: str, seen: set[str]) -> Iterator[importlib.metadata.Distribution]:
    for requirement in importlib.metadata.requires(name) or ():
        needed = re.split(r"[^-.\w]", requirement)[0].lower().replace("_", "-")
        if needed in seen or re.search(r"\bextra\s*==", requirement):
            continue
        seen.add(needed)
        try:
            yield importlib.metadata.distribution(needed)
        except importlib.metadata.PackageNotFoundError:
            continue  # It is for another platform or another Python.
        yield from _requirements(needed, seen)


def _add_iptables(layer: Layer) -> list[Path]:
    """Add what mesh closes a pod's ports with, and return the files that need libraries."""
    if not (found := shutil.which("xtables-nft-multi", path="/usr/sbin:/sbin")):
        return []  # The image then says so in a pod that needs it.
    program = Path(found)
    for name in ("iptables-nft-restore", "ip6tables-nft-restore"):
        layer.add(program, f"usr/local/bin/{name}")
    extensions = [path for place in _EXTENSIONS for path in Path("/").glob(place)]
    for path in extensions:  # It looks for them where they were when it was built.
        layer.add(path, str(path).lstrip("/"))
    return [program, *extensions]


def build(out: Path) -> None:
    source = Path(podsteward.__file__).parent
    compileall.compile_dir(source, quiet=2)  # Nothing can be written in the pod.
    files = {
        str(file): Path(str(file.locate()))
        for distribution in _requirements("podsteward", set())
        for file in distribution.files or ()
        if ".." not in file.parts and Path(str(file.locate())).is_file()
    }
    layer = Layer()
    compiled = [path for name, path in files.items() if name.endswith(".so")]
    layer.add_python(*compiled, *_add_iptables(layer))
    for name, path in sorted(files.items()):
        layer.add(path, f"{_PACKAGES}/{name}")
    for part in sorted(source.iterdir()):
        if part.name != "sandbox":  # As .dockerignore says.
            layer.add(part, f"{_PACKAGES}/podsteward/{part.name}")
    layer.add_text(_SCRIPT, "usr/local/bin/podsteward", mode=0o755)
    env = [*ENV, f"PYTHONPATH=/{_PACKAGES}"]  # Debian's Python would look in dist-packages only.
    layer.write(out, IMAGE, {"Entrypoint": ["podsteward"], "User": "65534:65534", "Env": env})
