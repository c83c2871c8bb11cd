"""Rates as people write them. Options need this in every pytest run, so it imports nothing."""


def parse_rate(text: str, *, may_exceed_one: bool = False) -> float:
    """Read `0.8` or `80%`. Only a percentage may exceed one: a bare `25` probably means `25%`."""
    written = text.strip()
    is_percentage = written.endswith("%")
    try:
        # Dividing by 100 would round: 8.2% must be the same number as 0.082.
        rate = float(f"{written[:-1].rstrip()}e-2" if is_percentage else written)
    except ValueError:
        rate = -1
    if 0 <= rate <= 1 or (may_exceed_one and is_percentage and 1 < rate < float("inf")):
        return rate
    if may_exceed_one:
        raise ValueError(f"'{text}' is not a percentage, such as 25%")
    raise ValueError(f"'{text}' is not a rate between 0 and 1, such as 0.8 or 80%")
