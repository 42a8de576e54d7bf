"""Makes the names in `table` work. None of podsteward's own code uses them.

An import hook does it, so that today's modules carry no trace of what they were called.
"""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from podsteward.deprecated.table import ATTRIBUTES, KEYWORDS, MODULES, NAMES

_PREFIX = "podsteward."
_AMENDED = {*NAMES, *(target.partition(":")[0] for target in (*ATTRIBUTES, *KEYWORDS))}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _absolute(module: str) -> str:
    return module if module.startswith("podsteward_tools") else _PREFIX + module


def _warn(old: str, new: str) -> None:
    """Warn the caller of our caller."""
    advice = "see docs/architecture.md" if "deprecated.adapters" in new else f"use {new}"
    warnings.warn(f"{_PREFIX}{old} is deprecated; {advice}", DeprecationWarning, stacklevel=3)


class _Finder:
    """_Finder finds the old modules, and those of today's that have old names to be added."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        module = name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else ""
        if module in MODULES:
            return ModuleSpec(name, _OldModuleLoader(name, ""), is_package=not MODULES[module])
        spec = PathFinder.find_spec(name, path) if module in _AMENDED else None
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _AmendingLoader(name, spec.origin)
        return spec


class _OldModuleLoader(SourceFileLoader):
    """_OldModuleLoader loads an empty module that looks each name up in its successor."""

    def exec_module(self, module: ModuleType) -> None:
        _forward_names(module)

    def get_code(self, fullname: str) -> Any:
        """Give `python -m` the successor's code."""
        successor = _absolute(MODULES[fullname.removeprefix(_PREFIX)] or "")
        source = f"import runpy; runpy.run_module({successor!r}, run_name='__main__')"
        return compile(source, fullname, "exec")


class _AmendingLoader(SourceFileLoader):
    """_AmendingLoader loads one of today's modules, and then adds its old names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_names(module)
        here = module.__name__.removeprefix(_PREFIX) + ":"
        for target, attributes in ATTRIBUTES.items():
            for old, new in attributes.items() if target.startswith(here) else ():
                owner = getattr(module, target.removeprefix(here))
                setattr(owner, old, _OldAttribute(f"{target.replace(':', '.')}.{old}", new))
        for target, keywords in KEYWORDS.items():
            if target.startswith(here):
                *path, name = target.removeprefix(here).split(".")
                owner = functools.reduce(getattr, path, module)
                setattr(owner, name, _with_old_arguments(getattr(owner, name), target, keywords))


def _forward_names(module: ModuleType) -> None:
    old = module.__name__.removeprefix(_PREFIX)
    names, successor = NAMES.get(old, {}), MODULES.get(old)

    def look_up(name: str) -> object:
        if name == "__all__":  # For `import *`.
            today = importlib.import_module(_absolute(successor)) if successor else module
            return [*(each for each in vars(today) if not each.startswith("_")), *names]
        if name.startswith("__") or not (successor or name in names):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        place, _, new = names.get(name, name).rpartition(":")
        place = _absolute(place or successor or old)
        found = getattr(importlib.import_module(place), new)
        _warn(f"{old}.{name}", f"{place}.{new}")
        return found

    vars(module)["__getattr__"] = look_up


class _OldAttribute:
    """_OldAttribute is a descriptor that reads today's attribute."""

    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new

    def __get__(self, instance: object, owner: type) -> Any:
        _warn(self._old, self._new)
        module, _, name = self._new.rpartition(":")
        if module:
            function = getattr(importlib.import_module(_absolute(module)), name)
            return function.__get__(instance, owner)
        return getattr(owner, name, self) if instance is None else getattr(instance, name)


def _with_old_arguments(
    function: Callable[..., Any], target: str, keywords: dict[str, str | None]
) -> Callable[..., Any]:
    name, dropped = target.replace(":", "."), None in keywords.values()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for old in keywords.keys() & kwargs.keys():
            _warn(f"{name}({old}=)", f"{new}=" if (new := keywords[old]) else "no such argument")
            value = kwargs.pop(old)
            kwargs |= {new: value} if new else {}
        if dropped and len(args) == function.__code__.co_argcount + 1:  # It was the last one.
            _warn(f"{name}'s last argument", "no such argument")
            args = args[:-1]
        if "cluster" in keywords.values():  # Where a Cluster has taken a Client's place.
            given = kwargs.get("cluster") or args[-1]
            if not hasattr(given, "store"):
                _warn(f"{name} with a Client", "a Cluster")
                given = importlib.import_module(f"{_PREFIX}runtime.cluster").WatchedCluster(given)
                if "cluster" in kwargs:
                    kwargs["cluster"] = given
                else:
                    args = (*args[:-1], given)
        return function(*args, **kwargs)

    return call
