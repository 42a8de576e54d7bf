"""The views of dynamic resource allocation: devices, their classes, and claims on them."""

from typing import Any, TypeAlias

import msgspec

from podsteward.core.node import Taint
from podsteward.core.objects import Object, View
from podsteward.core.pod import Toleration
from podsteward.core.selector import NodeSelector

DeviceId: TypeAlias = tuple[str, str, str]  # The driver, the pool and the device's name.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


class _Cel(View, frozen=True):
    expression: str = ""


class DeviceSelector(View, frozen=True):
    cel: _Cel = _Cel()


class Wish(View, frozen=True, omit_defaults=True):
    """Wish is a request's `exactly`, or one of its alternatives."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()

    @property
    def takes_all(self) -> bool:
        return self.allocation_mode == "All"


class DeviceRequest(View, frozen=True, omit_defaults=True):
    name: str = ""
    exactly: Wish | None = None
    first_available: tuple[Wish, ...] = ()

    @property
    def wishes(self) -> tuple[Wish, ...]:
        """Return what it may get, the best first. Admin access takes no device from anybody."""
        return tuple(w for w in (self.exactly, *self.first_available) if w and not w.admin_access)


class DeviceConstraint(View, frozen=True, omit_defaults=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(View, frozen=True, omit_defaults=True):
    listed: tuple[DeviceRequest, ...] | None = msgspec.field(default=None, name="requests")
    constraints: tuple[DeviceConstraint, ...] = ()

    @property
    def requests(self) -> tuple[DeviceRequest, ...]:
        return self.listed or ()


class _ClaimSpec(View, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class _Result(View, frozen=True):
    request: str = ""  # For an alternative, REQUEST/ALTERNATIVE.
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class _Results(View, frozen=True):
    results: tuple[_Result, ...] | None = None


class _Allocation(View, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _Consumer(View, frozen=True):
    uid: str = ""


class _ClaimStatus(View, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()

    @property
    def held(self) -> dict[DeviceId, str]:
        """Return the devices that it keeps from others, each with its class."""
        classes = {
            f"{request.name}/{wish.name}".rstrip("/"): wish.device_class_name
            for request in self.spec.devices.requests
            for wish in request.wishes
        }
        results = self.status.allocation.devices.results if self.status.allocation else ()
        return {
            (each.driver, each.pool, each.device): classes.get(each.request, "")
            for each in results or ()
            if not each.admin_access
        }


class _TemplateSpec(View, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


class _ClassSpec(View, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class _Amount(View, frozen=True):
    value: str | int | float = 0


class _Counters(View, frozen=True):
    name: str = ""  # Of a slice's set.
    counter_set: str = ""  # Of the set that a device draws on.
    counters: dict[str, _Amount] = {}


class _Reach(View, frozen=True):
    """_Reach is the nodes that can use some devices. With neither field, that is all."""

    node_name: str = ""
    node_selector: NodeSelector | None = None


class Device(_Reach, frozen=True):
    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}  # Each has one key, which is its type.
    capacity: dict[str, _Amount] = {}
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[_Counters, ...] = ()
    allow_multiple_allocations: bool = False


class _Pool(View, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(_Reach, frozen=True):
    driver: str = ""
    pool: _Pool = _Pool()
    devices: tuple[Device, ...] | None = None
    shared_counters: tuple[_Counters, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: _SliceSpec = _SliceSpec()
