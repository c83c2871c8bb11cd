import pytest
from splitbill import money


@pytest.mark.parametrize(("text", "cents"), [("12.50", 1250), ("12.5", 1250), ("7", 700)])
def test_an_amount_is_read_as_cents(text, cents):
    assert money.parse(text) == cents


def test_a_fraction_of_a_cent_is_refused():
    with pytest.raises(ValueError, match="not an amount"):
        money.parse("1.005")


def test_a_debt_is_shown_with_its_sign():
    assert money.show(-5) == "-0.05"


def test_an_even_amount_is_split_evenly():
    assert money.split(900, 3) == [300, 300, 300]
