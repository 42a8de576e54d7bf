"""Asks a pod whether it may stop, or wants to be stopped last."""

from ipaddress import ip_address

import aiohttp
from yarl import URL

from podsteward.core import probe_relay
from podsteward.core.pod import Pod
from podsteward.features.drain.rules.pod.tuning import Check
from podsteward.features.drain.rules.traffic.packets import CHECK_USER_AGENT

TIMEOUT_SECONDS = 3


async def ask(pod: Pod, check: Check) -> str:
    """Say why the check does not pass. Empty if it answers 2xx.

    Only the pod's IP is dialled, so no redirect is followed. The body is never read.
    """
    port, path, headers = check.port, check.path, {"User-Agent": CHECK_USER_AGENT}
    if token := probe_relay.token_of(pod):
        port, path = probe_relay.PORT, probe_relay.relay_path("http", port, path)
        headers[probe_relay.TOKEN_HEADER] = token
    try:
        address = ip_address(pod.status.pod_ip)
        host = f"[{address}]" if address.version == 6 else address
        async with aiohttp.request(
            "GET",
            URL(f"http://{host}:{port}{path}", encoded=True),
            headers=headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        ) as reply:
            return "" if 200 <= reply.status < 300 else f"answers {reply.status}"
    except TimeoutError:
        return f"does not answer within {TIMEOUT_SECONDS} s"
    except (aiohttp.ClientConnectorError, ValueError):
        return "cannot be reached"
    except aiohttp.ClientError:
        return "does not answer in HTTP"
