import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxent.information import (
    binary_cross_entropy,
    cross_entropy,
    empirical_distribution,
    entropy,
    kl_divergence,
)


@given(st.text("abcd", min_size=1), st.text("abcd"))
def test_cross_entropy_is_entropy_plus_divergence(first, second):
    p, q = empirical_distribution(first), empirical_distribution(second + "dcba")
    assert cross_entropy(p, q) == pytest.approx(entropy(p) + kl_divergence(p, q))
    assert cross_entropy(p, q) == pytest.approx(-sum(math.log(q[c]) for c in first) / len(first))


def test_zero_probabilities():
    assert repr(entropy([1, 0])) == "0.0"
    assert entropy([[1, 0], [0.5, 0.5]], base=2).tolist() == [0, 1]
    assert kl_divergence([0.5, 0.5], [1, 0]) == cross_entropy({"a": 1}, {"b": 1}) == math.inf
    assert binary_cross_entropy([0, 1], [0, 1]) == 0
    assert binary_cross_entropy([0], [1]) == math.inf


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (entropy, ([2, 3],), r"p\[0\] is 2"),
        (entropy, ([0.2, 0.3],), "sums to 0.5"),
        (entropy, ([math.nan],), r"p\[0\] is nan"),
        (entropy, ([],), "empty"),
        (entropy, ([1], 1), "base is 1"),
        (kl_divergence, ([1], [0.5, 0.5]), "p has 1 outcomes, but q has 2"),
        (cross_entropy, ({"a": 1}, [1]), "Only one"),
        (binary_cross_entropy, ([1, 0], [0.5]), "shape"),
        (empirical_distribution, ([],), "empty"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_series_are_aligned_by_their_index():
    p, q = (pd.Series(list(text)).value_counts(normalize=True) for text in ("aab", "abb"))
    assert kl_divergence(p, q) == pytest.approx(math.log(2) / 3)
