"""A rule counts its matches, and the answer is the same without it."""

import numpy as np

import autolax
from autolax._optimize import rules

XS = np.arange(100, dtype=np.float32)


def test_a_disabled_rule_matches_nothing_and_leaves_the_loop(monkeypatch):
    def staged():
        converted = autolax.convert(lambda xs: sum(x * x for x in xs))
        before = rules.matches["reduce_by_operator"]
        assert converted(XS) == XS @ XS
        return rules.matches["reduce_by_operator"] > before, "scan[" in str(converted.trace(XS).jaxpr)

    assert staged() == (True, False)
    monkeypatch.setattr(rules, "disabled", {"reduce_by_operator"})
    assert staged() == (False, True)
