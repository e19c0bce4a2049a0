import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.model.amounts import UNIT, Resources
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from autoscaler.model.values import parse_duration, parse_price


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("16GiB", 2**34),
        ("16Gi", 2**34),
        ("16 GB", 16 * 10**9),
        ("512mib", 2**29),
        ("1.5G", 15 * 10**8),
        ("1e9", 10**9),
        (1e9, 10**9),
    ],
)
def test_memory_is_bytes_or_has_a_unit(written, size):
    assert Resources.parse({"Memory": written}) == {"memory": size * UNIT}


@pytest.mark.parametrize(
    "amount", [-1, True, None, float("nan"), float("inf"), "four", "4GiB", [4], 10**400, "1e999", 1e-9, "1,5"]
)
def test_what_is_no_amount_is_refused_by_name(amount):
    with pytest.raises(BadInput) as refusal:
        Resources.parse({"cpu": amount})
    assert refusal.value.at == ("cpu",)


def test_only_the_three_standard_names_ignore_letter_case():
    assert list(Resources.parse({"gpu": 1, "Tpu": 1})) == ["GPU", "Tpu"]
    with pytest.raises(BadInput, match="twice"):
        Resources.parse({"cpu": 1, "CPU": 2})


def test_tenths_add_up_exactly():
    assert Resources.parse({"CPU": 0.1}).times(3) == Resources.parse({"CPU": 0.3})


@given(st.floats(min_value=0.0001, max_value=1e11))
def test_an_amount_equals_itself_however_it_arrives_and_after_it_is_stored(amount):
    parsed = Resources.parse({"x": amount})
    assert parsed == Resources.parse({"x": repr(amount)}) == Resources.of({"x": amount}) == Resources.of(parsed.plain())


@pytest.mark.parametrize(
    ("written", "seconds"), [(90, 90), ("90", 90), ("90s", 90), ("5 min", 300), ("1h30m", 5400), ("200ms", 0.2)]
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["-5m", "5x", "m", "1:30", True, ""])
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(BadInput, match="duration"):
        parse_duration(written)


@pytest.mark.parametrize("written", [0.2, "0.20", "$0.20", "$ 0.2/h", "0.20 USD", ".2"])
def test_prices(written):
    assert parse_price(written) == 0.2


@pytest.mark.parametrize(
    ("rule", "matched"), [("a", ["a"]), ("!a", ["b", "c", None]), ("in(a, b)", ["a", "b"]), ("!in(a,b)", ["c", None])]
)
def test_selectors(rule, matched):
    selector = Selector.parse({"team": rule})
    assert [team for team in ("a", "b", "c", None) if selector.matches({"team": team} if team else {})] == matched
    assert Selector.parse(selector.plain()) == selector
