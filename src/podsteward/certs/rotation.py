"""When to make a CA, when to publish it, and when to issue a serving certificate.

A caller trusts the bundle at once, but a replica gets its new pair only when the kubelet brings
it. So the order is: trust both CAs, wait, change the leaf, and drop the old CA when the last of
its leaves has expired.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from podsteward.certs import pki
from podsteward.core.objects import Time, View

SETTLE = timedelta(seconds=10)  # For every API server to see a new bundle.
KUBELET_LAG = timedelta(minutes=15)  # Well over the time that a mounted Secret may be behind.

_UNREADABLE = (KeyError, ValueError, TypeError, UnsupportedAlgorithm, msgspec.DecodeError)


class Retired(View, frozen=True):
    certificate: str
    until: Time


@dataclass(frozen=True, slots=True)
class Authority:
    """Authority is the content of the CA's Secret."""

    pair: pki.Pair
    retired: tuple[Retired, ...] = ()

    @classmethod
    def read(cls, data: Mapping[str, bytes]) -> Self | None:
        try:
            certificate = x509.load_pem_x509_certificate(data["ca.crt"])
            key = serialization.load_pem_private_key(data["ca.key"], None)
            retired = msgspec.json.decode(data.get("retired.json", b"[]"), type=tuple[Retired, ...])
        except _UNREADABLE:
            return None
        if (
            isinstance(key, ec.EllipticCurvePrivateKey)
            and key.public_key() == certificate.public_key()
        ):
            return cls(pki.Pair(certificate, key), retired)
        return None

    def encode(self) -> dict[str, bytes]:
        return {
            "ca.crt": self.pair.certificate_pem,
            "ca.key": self.pair.key_pem,
            "retired.json": msgspec.json.encode(self.retired),
        }

    def bundle(self, now: datetime) -> bytes:
        trusted = (each.certificate.encode() for each in self.retired if now < each.until)
        return b"".join((self.pair.certificate_pem, *trusted))


def read_leaf(data: Mapping[str, bytes]) -> x509.Certificate | None:
    try:
        certificate = x509.load_pem_x509_certificate(data["tls.crt"])
        key = serialization.load_pem_private_key(data["tls.key"], None)
    except _UNREADABLE:
        return None
    return certificate if key.public_key() == certificate.public_key() else None


def read_bundle(bundle: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return []


def issued_by(leaf: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        leaf.verify_directly_issued_by(authority)
    except (InvalidSignature, *_UNREADABLE):
        return False
    return True


def renewal_time(certificate: x509.Certificate) -> datetime:
    """Return the moment at two thirds of its life, which leaves a third to notice a failed renewal."""
    start = min(certificate.not_valid_before_utc + pki.BACKDATE, certificate.not_valid_after_utc)
    return start + (certificate.not_valid_after_utc - start) * 2 / 3


def retire(
    old: Authority | None, bundles: Iterable[bytes], leaf: x509.Certificate | None, *, now: datetime
) -> tuple[Retired, ...]:
    """Return the CAs to go on trusting beside a new one.

    The bundles tell of those whose Secret is lost.
    """
    until = (
        {each.certificate: each.until for each in old.retired if now < each.until} if old else {}
    )
    for authority in read_bundle(old.pair.certificate_pem if old else b"".join(set(bundles))):
        ends = leaf.not_valid_after_utc if leaf and issued_by(leaf, authority) else now
        pem = authority.public_bytes(serialization.Encoding.PEM).decode()
        until[pem] = max(ends, now + KUBELET_LAG)
    return tuple(Retired(*each) for each in sorted(until.items()))


def leaf_due(
    leaf: x509.Certificate | None,
    authority: Authority,
    hosts: Sequence[str],
    *,
    asked: bool,
    published: datetime,
    now: datetime,
) -> datetime:
    """Return when to issue the next leaf. `published` is since when every bundle has had this CA."""
    if leaf is None or leaf.not_valid_after_utc <= now:
        return now
    if issued_by(leaf, authority.pair.certificate):
        return now if asked or not pki.names_exactly(leaf, hosts) else renewal_time(leaf)
    works = any(issued_by(leaf, each) for each in read_bundle(authority.bundle(now)))
    return published + SETTLE if works else now
