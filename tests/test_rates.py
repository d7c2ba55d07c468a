"""The confidence interval, held to scipy's."""

import subprocess
import sys

import pytest
from scipy.special import betaincinv

from dxonnx.rates import interval
from dxonnx.reports.blocks import span


@pytest.mark.parametrize("total", [1, 2, 7, 100, 501, 10**4, 10**7])
@pytest.mark.parametrize("share", [0, 1e-7, 0.001, 0.013, 0.5, 0.9, 0.9999, 1])
def test_the_interval_is_clopper_and_pearsons(total, share):
    """A count may be a fraction, where a seed agrees in part."""
    for count in (share * total, round(share * total)):
        low = betaincinv(count, total - count + 1, 0.025) if count else 0
        high = betaincinv(count + 1, total - count, 0.975) if count < total else 1
        assert interval(count, total) == pytest.approx((low, high), rel=1e-6, abs=1e-12)


def test_a_count_that_rounding_leaves_just_short_of_all():
    assert interval(1 - 2**-53, 1) == pytest.approx((0.025, 1))


def test_it_needs_no_scipy():
    code = "import sys, dxonnx.reports, dxonnx.rates as r; r.interval(1, 2); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("count", "total", "shown"),
    [(0, 0, "0.0% to 100.0%"), (499, 500, "98.9% to 100.0%"), (1, 500, "0.0% to 1.1%"), (0, 10**4, "0.0% to 0.04%")],
)
def test_an_interval_has_only_the_digits_that_it_needs(count, total, shown):
    assert span(interval(count, total)) == shown
