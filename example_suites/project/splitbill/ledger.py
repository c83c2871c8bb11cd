"""Expenses, balances, and the payments that settle them."""

import csv
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from splitbill import money


class Expense(NamedTuple):
    payer: str
    cents: int
    people: list[str]


class Payment(NamedTuple):
    debtor: str
    creditor: str
    cents: int


def read(lines: Iterable[str]) -> list[Expense]:
    rows = (row for row in csv.reader(lines) if row)
    return [Expense(payer, money.parse(amount), people.split()) for payer, amount, people in rows]


def balances(expenses: Iterable[Expense]) -> dict[str, int]:
    """Positive for someone who is owed money."""
    totals: Counter[str] = Counter()
    for payer, cents, people in expenses:
        totals[payer] += cents
        for person, share in zip(people, money.split(cents, len(people)), strict=True):
            totals[person] -= share
    return dict(totals)


def settle(owed: dict[str, int]) -> list[Payment]:
    """The largest debtor pays the largest creditor, until nobody owes anything."""
    left, payments = dict(owed), []
    while left and min(left.values()) < 0 < max(left.values()):
        debtor, creditor = min(left, key=left.get), max(left, key=left.get)
        cents = min(-left[debtor], left[creditor])
        left[debtor] += cents
        left[creditor] -= cents
        payments.append(Payment(debtor, creditor, cents))
    return payments
