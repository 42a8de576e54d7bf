"""What a scene of the demo is, and what it finds."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from podsteward.sandbox.lab import Lab
from podsteward.sandbox.layout import Layout


@dataclass(frozen=True, slots=True)
class Finding:
    """Finding is what the cluster did, in words, and whether that is what podsteward promises."""

    stock: str
    ours: str
    passed: bool
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Scene:
    name: str
    story: str
    play: Callable[[Lab, Layout], Awaitable[Finding]]
