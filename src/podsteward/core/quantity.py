"""Kubernetes quantities in exact arithmetic: millicores for cpu, whole units for the rest."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from operator import itemgetter

from podsteward.core.text import quoted

_FORM = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([-+]?[0-9]{1,19})|([a-zA-Z]{0,2}))")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {
    suffix.strip(): Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)
}
_SUFFIXES: dict[str, int | Fraction] = {**_BINARY, **_DECIMAL}
_LARGEST = 2**63 - 1  # Kubernetes caps there too.


class BadQuantity(ValueError):
    pass


def parse_quantity(value: str | float) -> Fraction:
    text = str(value)
    match = _FORM.fullmatch(text) if len(text) <= 256 else None
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise BadQuantity(f"{quoted(value)} is not a quantity such as 2, 500m or 1Gi")
    scale = Fraction(10) ** _exponent(match[2]) if match[2] else _SUFFIXES[match[3]]
    return Fraction(match[1]) * scale


def _exponent(digits: str) -> int:
    """Read an exponent, within 300 either way.

    Beyond this, an amount is capped or rounded up to 1 anyway. The true power could take hours.
    """
    return max(-300, min(int(digits), 300))


@lru_cache(maxsize=4096)
def amount(resource: str, value: str | float) -> int:
    exact = parse_quantity(value) * (1000 if _is_cpu(resource) else 1)
    if exact < 0:
        raise BadQuantity(f"{quoted(value)} is negative")
    return min(math.ceil(exact), _LARGEST)


def amounts(written: Mapping[str, str | float] | None) -> dict[str, int]:
    return {resource: amount(resource, value) for resource, value in (written or {}).items()}


def spell_amount(resource: str, number: int) -> str:
    if _is_cpu(resource):
        return f"{number}m" if number % 1000 else str(number // 1000)
    if number and is_bytes(resource):
        for suffix, size in reversed(_BINARY.items()):
            if number % size == 0:
                return f"{number // size}{suffix}"
    return str(number)


def spell_roughly(resource: str, number: float) -> str:
    """Spell an amount for the eye, with one decimal at most."""
    unit, size = "", 1000 if _is_cpu(resource) else 1
    if is_bytes(resource):
        unit, size = max(
            ((u, n) for u, n in _BINARY.items() if n <= number), key=itemgetter(1), default=("", 1)
        )
    return f"{number / size:.1f}".removesuffix(".0") + unit


def in_base_units(resource: str, number: float) -> float:
    """Return an amount in cores, bytes or pieces."""
    return number / 1000 if _is_cpu(resource) else number


def is_bytes(resource: str) -> bool:
    return any(word in resource for word in ("memory", "storage", "hugepages-"))


def _is_cpu(resource: str) -> bool:
    return resource in ("cpu", "requests.cpu", "limits.cpu")
