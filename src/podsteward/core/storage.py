"""The views of volumes, of their claims, and of what provides them."""

import msgspec

from podsteward.core.objects import Object, View
from podsteward.core.pod import Amounts, VolumeClaimSpec
from podsteward.core.selector import NodeSelector, Requirement


class VolumeClaim(Object, frozen=True):
    spec: VolumeClaimSpec = msgspec.field(default_factory=VolumeClaimSpec)


class _Affinity(View, frozen=True):
    required: NodeSelector | None = None


class _Csi(View, frozen=True):
    driver: str = ""


class _VolumeSpec(View, frozen=True):
    node_affinity: _Affinity = _Affinity()
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    capacity: Amounts | None = None
    claim_ref: View | None = None
    csi: _Csi = _Csi()


class PersistentVolume(Object, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class _Topology(View, frozen=True):
    match_label_expressions: tuple[Requirement, ...] = ()  # They have no operator, and mean In.


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class _Allocatable(View, frozen=True):
    count: int | None = None


class _Driver(View, frozen=True):
    name: str = ""
    topology_keys: tuple[str, ...] | None = None
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(View, frozen=True):
    drivers: tuple[_Driver, ...] | None = None


class CsiNode(Object, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()
