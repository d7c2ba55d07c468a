"""The confidence interval."""

import pytest
from scipy.stats import binomtest

from dxonnx.rates import interval
from dxonnx.reports.blocks import span


@pytest.mark.parametrize(("count", "total"), [(0, 1), (1, 7), (50, 100), (500, 501), (100, 100)])
def test_the_interval_is_clopper_and_pearsons(count, total):
    assert interval(count, total) == pytest.approx(tuple(binomtest(count, total).proportion_ci()), abs=1e-9)


def test_a_count_that_rounding_leaves_just_short_of_all():
    assert interval(1 - 2**-53, 1) == pytest.approx((0.025, 1))


@pytest.mark.parametrize(
    ("count", "total", "shown"),
    [(0, 0, "0.0% to 100.0%"), (499, 500, "98.9% to 100.0%"), (1, 500, "0.0% to 1.1%"), (0, 10**4, "0.0% to 0.04%")],
)
def test_an_interval_has_only_the_digits_that_it_needs(count, total, shown):
    assert span(interval(count, total)) == shown
