"""Recognises a pod that was made from another pod, as `kubectl debug --copy-to` makes one.

Such a pod arrives with all that admission added to the original. Its managed fields give it away:
they list what its creator sent, and nobody but a copier sends `spec.priority`, which the API
server fills in by itself.
"""

import re

import msgspec

from podsteward.core.objects import Metadata, View

# The subcommands that create from a file name themselves, as in kubectl-create. Debug does not.
# It goes by the name of its binary, which may end in a version.
_DEBUGGER = re.compile(r"(kubectl|kubectl-debug|oc|k)([-_.]?v?[0-9][0-9.]*)?(\.exe)?")


class _SpecFields(View, frozen=True):
    priority: View | None = msgspec.field(default=None, name="f:priority")


class _Fields(View, frozen=True):
    spec: _SpecFields = msgspec.field(default=_SpecFields(), name="f:spec")


class _Manager(View, frozen=True):
    manager: str = ""
    operation: str = ""
    fields_v1: _Fields = _Fields()


class ManagedMetadata(Metadata, frozen=True):
    """ManagedMetadata is metadata with as much of `managedFields` as it takes to recognise a copy."""

    managed_fields: tuple[_Manager, ...] = ()

    @property
    def is_copy(self) -> bool:
        return self._copier() is not None

    @property
    def is_debug_copy(self) -> bool:
        copier = self._copier()
        return (
            copier is not None
            and copier.operation == "Update"
            and _DEBUGGER.fullmatch(copier.manager.partition(".1.")[0]) is not None
        )

    def _copier(self) -> _Manager | None:
        for each in self.managed_fields:
            if each.fields_v1.spec.priority is not None:
                return each
        return None
