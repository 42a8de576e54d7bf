"""Evaluates a device selector, which is written in CEL."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from podsteward.core.devices import Device
from podsteward.core.quantity import parse_quantity
from podsteward.core.text import one_line

_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([^+]+))?(?:\+.*)?")
_LITERAL = re.compile(r"""["']([-.a-z0-9]+)["']""")


def evaluate(expression: str, driver: str, device: Device) -> bool | str:
    """Return whether a device is selected, or else the error."""
    if (program := _program(expression)) is None:  # The API server has compiled it.
        return "it uses a function that podsteward lacks"
    # To Kubernetes, a domain that the device lacks is an empty map.
    domains = _LITERAL.findall(expression)
    attributes: dict[str, dict[str, object]] = {each: {} for each in domains}
    capacity: dict[str, dict[str, object]] = {each: {} for each in domains}
    for name, typed in device.attributes.items():
        domain, _, key = name.rpartition("/")
        for kind, value in typed.items():
            shown = value.encode() if kind == "version" else value
            attributes.setdefault(domain or driver, {})[key] = shown
    for name, amount in device.capacity.items():
        domain, _, key = name.rpartition("/")
        capacity.setdefault(domain or driver, {})[key] = _quantity(amount.value)
    facts = {
        "driver": driver,
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": device.allow_multiple_allocations,
    }
    found = program.eval(data={"device": facts}).value()
    return found if isinstance(found, bool) else one_line(str(found))[:200]


@lru_cache(maxsize=1024)
def _program(expression: str) -> Any:
    try:
        return _environment().compile(expression)
    except RuntimeError:
        return None


@lru_cache(maxsize=1024)
def _quantity(text: str | float) -> float:
    return float(parse_quantity(text))


def _version(text: bytes) -> tuple[Any, ...]:
    """Return what orders semantic versions."""
    if (match := _VERSION.fullmatch(text.decode())) is None:
        raise ValueError(f"{text.decode()} is no semantic version")
    parts = match[4].split(".") if match[4] else ()
    release = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in parts]
    return (*map(int, match.groups()[:3]), not release, release)


@cache
def _environment() -> Any:
    """Declare Kubernetes' functions. A quantity stands as a double, and a version as bytes."""
    # The library is large, and most clusters have no device.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    types = cel.Type

    def overloads() -> Iterator[tuple[str, Any, list[Any], bool, Callable[..., object]]]:
        yield "quantity", types.DOUBLE, [types.STRING], False, _quantity
        yield "semver", types.BYTES, [types.STRING], False, str.encode
        yield "asInteger", types.INT, [types.DOUBLE], True, int
        yield "asApproximateFloat", types.DOUBLE, [types.DOUBLE], True, float
        yield "isInteger", types.BOOL, [types.DOUBLE], True, float.is_integer
        yield "add", types.DOUBLE, [types.DOUBLE] * 2, True, operator.add
        yield "sub", types.DOUBLE, [types.DOUBLE] * 2, True, operator.sub
        yield "sign", types.INT, [types.DOUBLE], True, lambda a: (a > 0) - (a < 0)
        lists = [types.List(types.DYN)] * 2
        yield "sets.contains", types.BOOL, lists, False, lambda a, b: all(e in a for e in b)
        yield "sets.intersects", types.BOOL, lists, False, lambda a, b: any(e in a for e in b)
        for n, part in enumerate(("major", "minor", "patch")):
            yield part, types.INT, [types.BYTES], True, lambda a, n=n: _version(a)[n]
        orders: list[tuple[Any, Any]] = [(types.DOUBLE, float), (types.BYTES, _version)]
        for kind, key in orders:
            two = [kind, kind]
            yield "isLessThan", types.BOOL, two, True, lambda a, b, k=key: k(a) < k(b)
            yield "isGreaterThan", types.BOOL, two, True, lambda a, b, k=key: k(a) > k(b)
            yield (
                "compareTo",
                types.INT,
                two,
                True,
                lambda a, b, k=key: (k(a) > k(b)) - (k(a) < k(b)),
            )

    by_name: dict[str, list[Any]] = {}
    for n, (name, result, parameters, is_member, body) in enumerate(overloads()):
        overload = cel.Overload(f"{name}_{n}", result, parameters, is_member=is_member, impl=body)
        by_name.setdefault(name, []).append(overload)
    return cel.NewEnv(
        variables={"device": types.Map(types.STRING, types.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in by_name.items()],
    )
