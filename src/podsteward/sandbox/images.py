"""Builds one-layer OCI images from local files, with no registry and no daemon."""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from fnmatch import fnmatch
from pathlib import Path

from podsteward.core.objects import Json

PAUSE_IMAGE = "local.test/pause:1"
BUSYBOX_IMAGE = "local.test/busybox:1"
WEB_IMAGE = "local.test/web:1"  # busybox, this Python, and the demo's server.
ETCD_IMAGE = "local.test/etcd:1"  # busybox, and the etcd that the control plane runs.
WEB_COMMAND = ("python3", "/app/web.py")
ENV = ("PATH=/usr/local/bin:/bin", "LD_LIBRARY_PATH=/usr/lib")
WEB_SCRIPT = Path(__file__).with_name("web.py")

_OCI = "application/vnd.oci.image"
_UNWANTED = ("test", "*-packages", "config-*", "idlelib", "ensurepip", "lib2to3", "*.opt-?.pyc")


def libraries(*binaries: str | Path) -> set[str]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    return set(re.findall(r"(/\S+) \(0x", listing))


class Layer:
    """Layer gathers the files of a one-layer OCI image."""

    def __init__(self) -> None:
        self._bytes = io.BytesIO()
        self._tar = tarfile.TarFile(fileobj=self._bytes, mode="w")
        busybox = shutil.which("busybox") or "busybox"
        self.add(Path(busybox), "bin/busybox")
        for applet in subprocess.check_output([busybox, "--list"], text=True).split():
            if applet != "busybox":
                self._entry(f"bin/{applet}", tarfile.SYMTYPE, link="busybox")
        self._entry("etc/passwd", data=b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:\n")
        self._entry("etc/group", data=b"root:x:0:\nnobody:x:65534:\n")
        self._entry("tmp", tarfile.DIRTYPE, mode=0o1777)

    def add(self, source: Path, target: str) -> None:
        if not source.is_dir():
            mode = 0o755 if os.access(source, os.X_OK) else 0o644  # Pods need not run as root.
            self._entry(target, data=source.read_bytes(), mode=mode, mtime=source.stat().st_mtime)
            return
        for child in sorted(source.iterdir()):
            if child.exists() and not any(fnmatch(child.name, each) for each in _UNWANTED):
                self.add(child, f"{target}/{child.name}")

    def add_text(self, text: str, target: str, *, mode: int = 0o644) -> None:
        self._entry(target, data=text.encode(), mode=mode)

    def add_python(self, *extensions: Path) -> None:
        """Add this interpreter, with the shared libraries that it and `extensions` need."""
        interpreter, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
        self.add(interpreter, "usr/local/bin/python3")
        self.add(stdlib, f"usr/local/lib/{stdlib.name}")
        needed = libraries(interpreter, *stdlib.glob("lib-dynload/*.so"), *extensions)
        for library in map(Path, sorted(needed)):  # Only the loader has to keep its path.
            fixed = library.name.startswith("ld-linux")
            self.add(library, str(library).lstrip("/") if fixed else f"usr/lib/{library.name}")

    def _entry(
        self,
        name: str,
        kind: bytes = tarfile.REGTYPE,
        *,
        data: bytes = b"",
        link: str = "",
        mode: int = 0o644,
        mtime: float = 0,
    ) -> None:
        member = tarfile.TarInfo(name)
        member.type, member.size, member.linkname, member.mode = kind, len(data), link, mode
        member.mtime = int(mtime)  # A compiled module is valid only beside a source of its age.
        self._tar.addfile(member, io.BytesIO(data))

    def write(self, out: Path, name: str, config: Json) -> None:
        self._tar.close()
        with tarfile.open(out, "w") as archive:

            def put(path: str, data: bytes) -> None:
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))

            def blob(kind: str, content: bytes | Json) -> Json:
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                digest = hashlib.sha256(data).hexdigest()
                put(f"blobs/sha256/{digest}", data)
                return {
                    "mediaType": f"{_OCI}.{kind}",
                    "digest": f"sha256:{digest}",
                    "size": len(data),
                }

            layer = blob("layer.v1.tar", self._bytes.getvalue())
            image = {
                "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
                "os": "linux",
                "config": {"Env": ENV} | config,
                "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            }
            manifest = {"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json"}
            manifest |= {"config": blob("config.v1+json", image), "layers": [layer]}
            entry = blob("manifest.v1+json", manifest)
            entry["annotations"] = {"io.containerd.image.name": name}
            put("index.json", json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
            put("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')


def build_images(folder: Path, *, etcd: Path) -> list[Path]:
    folder.mkdir()
    Layer().write(folder / "pause.tar", PAUSE_IMAGE, {"Cmd": ["sleep", "2147483647"]})
    Layer().write(folder / "busybox.tar", BUSYBOX_IMAGE, {"Cmd": ["sh"]})
    web = Layer()
    web.add_python()
    web.add(WEB_SCRIPT, WEB_COMMAND[1].lstrip("/"))
    web.write(folder / "web.tar", WEB_IMAGE, {"Cmd": WEB_COMMAND})
    database = Layer()
    database.add(etcd, "bin/etcd")
    for library in sorted(libraries(etcd)):
        database.add(Path(library), library.lstrip("/"))
    database.write(folder / "etcd.tar", ETCD_IMAGE, {})
    return sorted(folder.iterdir())
