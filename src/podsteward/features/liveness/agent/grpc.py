"""gRPC health probes."""

import asyncio

from grpclib.exceptions import GRPCError

from podsteward.features.liveness.agent.local_faults import is_local_fault
from podsteward.features.liveness.rules.kubelet import Result
from podsteward.kube.grpc_health import serving_status


async def check_health(ip: str, port: int, service: str, seconds: float) -> Result:
    """Run one gRPC health probe.

    As in the kubelet, connecting keeps trying until the deadline, and only SERVING passes.
    """
    try:
        async with asyncio.timeout(seconds):
            status = await serving_status(ip, port, service)
    except TimeoutError:
        return Result("failure", f"timeout: no answer from {ip}:{port} within {seconds}s")
    except GRPCError as error:
        return Result("failure", f"health rpc probe failed: {error.status.name}")
    except Exception as error:  # The peer can answer anything, and each layer has its own errors.
        output = f"health rpc probe failed: {type(error).__name__}"
        return Result("error" if is_local_fault(error) else "failure", output)
    if status == "SERVING":
        return Result("success")
    return Result("failure", f'service unhealthy (responded with "{status}")')
