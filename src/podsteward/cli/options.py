"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

ConfigFile = Annotated[
    Path | None,
    Option("--config", "-config", metavar="FILE", help="The configuration, in YAML or JSON."),
]
Kubeconfig = Annotated[
    Path | None,
    Option("--kubeconfig", "-kubeconfig", metavar="FILE", help="Default: as kubectl finds it."),
]
Context = Annotated[
    str | None, Option("--context", metavar="NAME", help="The kubeconfig's context.")
]
HealthListen = Annotated[
    str | None,
    Option(
        "--metrics-listen", metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here."
    ),
]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Option("--log-level", "-log-level", help="How much to log."),
]
Simulate = Annotated[
    bool, Option("--simulate", help="Simulate nodes even where real ones can run.")
]
BinDir = Annotated[
    Path | None,
    Option(
        "--bin-dir",
        metavar="DIR",
        envvar="PODSTEWARD_BIN_DIR",
        help="Take etcd, consul, kubectl and kube-* from here before PATH and conda-forge.",
    ),
]
