"""Property tests that prove how far their examples got. FUZZ=100000 looks harder."""

import os
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ", 300))


def fuzzed(*strategies, reaching):
    """Make a test of a check that returns the names of the outcomes that its example reached.

    `reaching` gives the least share of the examples that each outcome must have. Without that, a
    strategy whose examples are all refused would pass while it tests nothing.
    """

    def make(check):
        def test():
            reached = Counter()

            @settings(max_examples=EXAMPLES)
            @given(st.tuples(*strategies))
            def run(example):
                reached.update(["examples", *set(check(*example).split())])

            run()
            shares = {name: reached[name] / reached["examples"] for name in reaching}
            assert all(shares[name] >= least for name, least in reaching.items()), shares

        return test

    return make
