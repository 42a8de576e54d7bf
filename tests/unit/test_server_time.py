"""The clock that the API server's answers set."""

import random
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from podsteward.kube import server_time


@pytest.mark.parametrize("skew", [-120, -0.4, 0, 3600])
def test_it_is_within_a_second_at_once_and_comes_closer(monkeypatch, skew):
    start, passed, chance = 1_900_000_000, 0.0, random.Random(1)
    machine = SimpleNamespace(time=lambda: start + passed + skew, monotonic=lambda: passed)
    monkeypatch.setattr(server_time, "time", machine)
    monkeypatch.setattr(server_time, "_offset", None)
    for _ in range(200):
        sent = passed = passed + chance.uniform(0, 3)
        date = formatdate(start + passed + 0.01, usegmt=True)
        passed += 0.02
        server_time.observe(date, sent=sent)
        server_time.observe("not a date", sent=sent)
        assert abs(server_time.seconds() - start - passed) <= 1.02
    assert abs(server_time.seconds() - start - passed) < 0.1


def test_it_takes_several_answers_in_a_row_to_step_it(monkeypatch):
    monkeypatch.setattr(server_time, "time", SimpleNamespace(time=lambda: 0, monotonic=lambda: 0))
    monkeypatch.setattr(server_time, "_offset", None)

    def after(*moments):
        for each in moments:
            server_time.observe(formatdate(each, usegmt=True), sent=0)
        return server_time.seconds()

    assert (after(*[1000, 1120] * 20), after(*[1120] * 10)) == (1000, 1120)
