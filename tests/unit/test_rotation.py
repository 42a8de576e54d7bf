from datetime import timedelta

import pytest

from podsteward.certs import pki, rotation
from podsteward.certs.rotation import Authority
from podsteward.certs.targets import read_targets
from podsteward.core.errors import Problem
from podsteward.runtime import clock

HOSTS, DAY = ["webhook.svc", "10.0.0.1"], timedelta(days=1)


def leaf_of(pair, hosts=HOSTS):
    return pki.issue(pair, "leaf", hosts=hosts, lifetime=3 * DAY).certificate


def due(leaf, authority, now, *, asked=False):
    return rotation.leaf_due(leaf, authority, HOSTS, asked=asked, published=now, now=now)


def test_a_leaf_is_renewed_at_two_thirds_or_at_once_if_it_is_wrong():
    authority, now = Authority(pki.new_authority("ca")), clock.now()
    leaf = leaf_of(authority.pair)
    assert abs(due(leaf, authority, now) - (now + 2 * DAY)) < timedelta(minutes=1)
    assert due(leaf, authority, now, asked=True) == now
    for wrong in (None, leaf_of(authority.pair, HOSTS[:1]), leaf_of(pki.new_authority("ca"))):
        assert due(wrong, authority, now) == now


@pytest.mark.parametrize("secret_is_lost", [False, True])
def test_a_new_ca_waits_to_be_trusted_and_the_old_outlasts_its_leaf(secret_is_lost):
    old, now = Authority(pki.new_authority("old")), clock.now()
    leaf = leaf_of(old.pair)
    retired = rotation.retire(None if secret_is_lost else old, [old.bundle(now)] * 2, leaf, now=now)
    new = Authority.read(Authority(pki.new_authority("new"), retired).encode())
    assert due(leaf, new, now) == now + rotation.SETTLE
    assert new.bundle(now + 2.9 * DAY) == new.pair.certificate_pem + old.pair.certificate_pem
    assert new.bundle(now + 3.1 * DAY) == new.pair.certificate_pem

    # A second rotation, before the first has reached the leaf, forgets nobody.
    third = Authority(pki.new_authority("third"), rotation.retire(new, [], leaf, now=now))
    assert len(rotation.read_bundle(third.bundle(now))) == 3
    assert len(rotation.read_bundle(third.bundle(now + DAY))) == 2


def test_a_broken_secret_reads_as_none():
    one, other = pki.new_authority("a"), pki.new_authority("b")
    for certificate, key in ((one.certificate_pem, other.key_pem), (b"x", one.key_pem), (b"", b"")):
        assert Authority.read({"ca.crt": certificate, "ca.key": key}) is None
        assert rotation.read_leaf({"tls.crt": certificate, "tls.key": key}) is None


ENTRY = '{"name": "a", "tlsAutoHosts": ["a.b"], "secretName": "s", "secretNamespace": "n"}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "expected one list"),
        (f"[{ENTRY}, {ENTRY}]".replace('"s"', '""').replace('""', '"s"', 1), r"\[1\].secretName"),
        (f"[{ENTRY.replace('a.b', 'a b')}]", "DNS names or IP addresses"),
        (f"[{ENTRY.replace('tlsAuto', 'tls')}]", "did you mean tlsAutoHosts"),
        (f"[{ENTRY}, {ENTRY}]", "would fight"),
    ],
)
def test_a_bad_cert_manager_file(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(Problem, match=message):
        read_targets(tmp_path / "c.json")
