"""Makes certificates, for `run`, `certs` and the sandbox."""

import ipaddress
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from podsteward.runtime import clock

BACKDATE = timedelta(minutes=5)  # The peer's clock may be behind ours.
_TEN_YEARS = timedelta(days=3650)


@dataclass(frozen=True, slots=True)
class Pair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )

    def save(self, folder: Path, name: str) -> None:
        (folder / f"{name}.crt").write_bytes(self.certificate_pem)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(folder / f"{name}.key", flags, 0o600), "wb") as file:
            file.write(self.key_pem)


def new_authority(name: str, *, lifetime: timedelta = _TEN_YEARS) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _name(name, "")
    signs_only = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    builder = (
        _builder(subject, subject, key, lifetime)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only, critical=True)
    )
    return Pair(builder.sign(key, hashes.SHA256()), key)


def issue(
    authority: Pair,
    name: str,
    *,
    group: str = "",
    hosts: Iterable[str] = (),
    lifetime: timedelta = _TEN_YEARS,
) -> Pair:
    """Issue a server's pair if `hosts` are given, and else a client's."""
    key = ec.generate_private_key(ec.SECP256R1())
    names = [_alternative_name(host) for host in hosts]
    usage = ExtendedKeyUsageOID.SERVER_AUTH if names else ExtendedKeyUsageOID.CLIENT_AUTH
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(_name(name, group), authority.certificate.subject, key, lifetime)
        .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        .add_extension(signer, critical=False)
    )
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return Pair(builder.sign(authority.key, hashes.SHA256()), key)


def names_exactly(certificate: x509.Certificate, hosts: Iterable[str]) -> bool:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return False
    return set(names) == set(map(_alternative_name, hosts))


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = clock.now()
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(name: str, group: str) -> x509.Name:
    parts = ((NameOID.ORGANIZATION_NAME, group), (NameOID.COMMON_NAME, name))
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts if value])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _main(folder: str, host: str) -> None:
    """Save a serving pair for `podsteward run`, and print its CA."""
    authority = new_authority("podsteward run")
    issue(authority, "podsteward", hosts=[host]).save(Path(folder), "tls")
    sys.stdout.buffer.write(authority.certificate_pem)


if __name__ == "__main__":
    _main(*sys.argv[1:])
