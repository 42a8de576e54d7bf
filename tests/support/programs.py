"""The programs that only tests and releases need. Run as a script, it prints a PATH that has them."""

import functools
import os
import sys

from podsteward.sandbox.binaries import Bundle, locate

BUNDLES = (
    Bundle("Helm 4.2.0", 65, {"helm": "kubernetes-helm ==4.2.0"}),
    Bundle("Traefik 3.7.1", 90, {"traefik": "traefik ==3.7.1"}),
    Bundle("CoreDNS 1.8.4", 15, {"coredns": "coredns ==1.8.4"}),
    Bundle("Prometheus 2.34.0", 35, {"prometheus": "prometheus ==2.34.0"}),
    Bundle("actionlint 1.7.12", 3, {"actionlint": "actionlint ==1.7.12"}),
    Bundle("Syft 1.44.0", 50, {"syft": "syft ==1.44.0"}),
)


@functools.cache
def program(name):
    """Ask once before a sandbox starts, as its network has no way out for a fetch."""
    say = functools.partial(print, file=sys.stderr)
    return locate([name], folder=None, say=say, more=BUNDLES)[name]


if __name__ == "__main__":
    print(os.pathsep.join(os.path.dirname(program(name)) for name in sys.argv[1:]))
