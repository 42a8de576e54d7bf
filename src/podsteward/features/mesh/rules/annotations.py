"""Reads a pod's Consul annotations strictly, and remembers which of them were read."""

import re
import shlex
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

import msgspec

from podsteward.core.pod import Pod
from podsteward.core.quantity import BadQuantity, parse_quantity
from podsteward.core.text import quoted, whole_number
from podsteward.features.mesh import keys

T = TypeVar("T")

TRUE, FALSE = ("1", "t", "T", "true", "TRUE", "True"), ("0", "f", "F", "false", "FALSE", "False")
OWN = (keys.DIAL, keys.INBOUND)  # These go by their whole keys.
MAX_LENGTH = 16 << 10
NAME = re.compile(r"[A-Za-z0-9](?:[-._A-Za-z0-9]{0,126}[A-Za-z0-9])?")
NAME_FORM = "letters, digits, dashes, dots and underscores"
_PATH = re.compile(r"/[-._~/A-Za-z0-9]{0,255}")


class BadAnnotation(ValueError):
    """BadAnnotation is an annotation whose value is not valid."""

    def __init__(self, name: str, value: str, expected: str, *, item: bool = False) -> None:
        has = "has the item" if item else "is"
        key = quoted(name if name in OWN else keys.PREFIX + name, limit=200).strip('"')
        super().__init__(f"annotation {key} {has} {quoted(value)}; expected {expected}")


class Unsupported(ValueError):
    """Unsupported is a valid request that we cannot meet, and that would not be safe to ignore."""


class Annotations:
    """Annotations reads a pod's Consul annotations, by their names without the prefix."""

    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.values = {
            key.removeprefix(keys.PREFIX): value
            for key, value in pod.annotations.items()
            if key.startswith(keys.PREFIX) or key in OWN
        }
        self.unread = dict.fromkeys(self.values)

    def text(self, name: str) -> str | None:
        value = self.values.get(name)
        if value is not None:
            self.unread.pop(name, None)
            if len(value) > MAX_LENGTH or "\0" in value:
                raise BadAnnotation(name, value, f"text of {MAX_LENGTH >> 10} KiB at most")
        return value

    def under(self, prefix: str) -> Iterator[tuple[str, str]]:
        for name in self.values:
            if name.startswith(prefix):
                yield name, self.text(name) or ""

    def items(self, name: str) -> list[str]:
        text = (self.text(name) or "").strip()
        return [item.strip() for item in text.split(",")] if text else []

    def switch(self, name: str, default: T) -> bool | T:
        value = self.text(name)
        if value is None:
            return default
        if value not in TRUE and value not in FALSE:
            raise BadAnnotation(name, value, '"true" or "false"')
        return value in TRUE

    def number(self, name: str, default: T, *, least: int = 0, most: int = 86400) -> int | T:
        value = self.text(name)
        if value is None:
            return default
        if (number := whole_number(value)) is None or not least <= number <= most:
            raise BadAnnotation(name, value, f"a whole number from {least} to {most}")
        return number

    def name(self, name: str) -> str:
        value = (self.text(name) or "").strip()
        if value and not NAME.fullmatch(value):
            raise BadAnnotation(name, value, f"a name of {NAME_FORM}")
        return value

    def path(self, name: str, default: str = "") -> str:
        value = self.text(name)
        if value is not None and not _PATH.fullmatch(value):
            raise BadAnnotation(name, value, "a path that starts with / and needs no quoting")
        return value or default

    def port(self, name: str, default: int, *, least: int = 1) -> int:
        value = self.text(name)
        if value is None:
            return default
        if (port := self.resolve(value.strip())) is None or port < least:
            expected = f"a port from {least} to 65535, or the name of a container's port"
            raise BadAnnotation(name, value, expected)
        return port

    def resolve(self, port: str) -> int | None:
        if (number := whole_number(port)) is not None:
            return number if number <= 65535 else None
        return self._named_ports.get(port)

    @cached_property
    def _named_ports(self) -> dict[str, int]:
        containers = (*self.pod.spec.containers, *self.pod.spec.init_containers)
        ports = [port for each in containers for port in each.ports if port.name]
        return {port.name: port.container_port for port in reversed(ports)}  # The first wins.

    def quantity(self, name: str, default: str | float) -> str:
        value = self.text(name)
        if value is None:
            return str(default)
        try:
            if parse_quantity(value) >= 0:
                return value
        except BadQuantity:
            pass
        raise BadAnnotation(name, value, "a quantity such as 100m or 64Mi")

    def words(self, name: str, default: str) -> list[str]:
        value = self.text(name)
        value = default if value is None else value
        try:
            return shlex.split(value) if value else []
        except ValueError:
            raise BadAnnotation(name, value, "arguments with every quote closed") from None

    def json(self, name: str, kind: type[T], expected: str) -> T | None:
        value = self.text(name)
        if value is None:
            return None
        try:
            if value.count("[") + value.count("{") <= 200:  # A bound on its depth.
                return msgspec.json.decode(value, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            pass
        raise BadAnnotation(name, value, expected)
