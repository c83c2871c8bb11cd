import pytest
import spans


def test_units_add_up():
    assert spans.parse("1h30m") == 5400


def test_other_text_is_refused():
    with pytest.raises(ValueError, match="not a span"):
        spans.parse("soon")


def test_every_fourth_year_is_longer():
    assert [spans.days_in(year) for year in (2023, 2024)] == [365, 366]
