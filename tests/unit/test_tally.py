"""The counts that `status` shows."""

from collections import Counter

import msgspec

from podsteward.runtime.tally import Tally
from tests.support.objects import NOW, at

HOUR, WEB = 3600, ("shop/deployment/web", "drains")


def test_the_last_day_and_the_last_week_forget_and_the_total_does_not():
    tally = Tally(NOW)
    for hour in range(10 * 24):
        tally = tally.plus(Counter({WEB: 1}), now=(now := at(hour * HOUR)))
    assert (tally.lately(1, now=now)[WEB], tally.lately(7, "shop", now=now)[WEB]) == (24, 7 * 24)
    assert (tally.total("drains", "shop"), tally.lately(7, "other", now=now)) == (240, {})
    assert tally.lately(7, now=at(20 * 24 * HOUR)) == {}


def test_any_number_of_workloads_fits_in_an_annotation_and_none_is_lost_from_the_sum():
    tally = Tally(NOW)
    for hour in (*range(0, 6 * 24, 24), *range(6 * 24, 7 * 24)):
        counts = Counter(
            {(f"{'n' * 55}{hour}{n}/job/{'x' * 250}", "drains"): 1 for n in range(100)}
        )
        tally = tally.plus(counts, now=(now := at(hour * HOUR)))
    assert len(msgspec.json.encode(tally)) < 250_000
    assert tally.total("drains") == tally.lately(7, now=now).total() == 3000
