import argparse

from splitbill import ledger, money


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="splitbill")
    parser.add_argument("file", help="lines of payer,amount,people")
    with open(parser.parse_args(argv).file, newline="", encoding="utf-8") as file:
        expenses = ledger.read(file)
    for debtor, creditor, cents in ledger.settle(ledger.balances(expenses)):
        print(f"{debtor} pays {creditor} {money.show(cents)}")


if __name__ == "__main__":
    main()
