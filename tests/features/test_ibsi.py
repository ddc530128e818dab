"""Every reference value and map of IBSI, through the checks of benchmarks/ibsi.py."""

import ibsi
import pytest

pytestmark = pytest.mark.usefixtures("real_data")


def assert_all_met(missed, count):
    assert [name for name in missed if missed[name]] == []
    assert len(missed) == count


@pytest.mark.parametrize(
    ("configuration", "count"),
    [("digital_phantom", 482), ("A", 346), ("B", 346), ("C", 210), ("D", 210), ("E", 210)],
)
def test_features(configuration, count):
    assert_all_met(ibsi.check_features(configuration), count)


def test_response_maps():
    assert_all_met({test: ibsi.check_map(test) for test in ibsi.MAPS}, 33)


@pytest.mark.parametrize(("configuration", "count"), [("A", 162), ("B", 161)])
def test_filtered_ct(configuration, count):
    assert_all_met(ibsi.check_filtered_ct(configuration), count)
