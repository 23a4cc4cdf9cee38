"""Parsing the amounts of time and memory in a spec's `resources`."""

import pytest

from lengen_hpc.spec.resources import parse_memory, parse_minutes


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *[("90", 90), ("1:30:00", 90), ("0:00:01", 1), ("48:00:00", 2880), ("2-0", 2880)],
        *[("1-02:03", 1563), ("1-02:03:04", 1564), ("1h30m", 90), ("1.5 hours", 90), ("2d", 2880)],
    ],
)
def test_times_become_whole_minutes(text, minutes):
    assert parse_minutes(text) == minutes


@pytest.mark.parametrize("text", ["0", "", "-5", "1.5", "soon", "12:00"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(ValueError, match="minutes"):
        parse_minutes(text)


@pytest.mark.parametrize(
    ("text", "amount"), [("1.5G", "1536M"), ("500mb", "500M"), ("1T", "1024G"), ("1K", "1M")]
)
def test_memory_becomes_a_whole_number_that_sbatch_takes(text, amount):
    assert parse_memory(text) == amount


@pytest.mark.parametrize("text", ["16", "0G", "1,5G", "G", "16G; ls"])
def test_an_unclear_amount_of_memory_is_refused(text):
    with pytest.raises(ValueError, match="with its unit"):
        parse_memory(text)
