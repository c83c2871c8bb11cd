from splitbill import ledger
from splitbill.__main__ import main


def test_the_payer_is_owed_the_shares_of_the_others():
    expenses = ledger.read(["ana,60.00,ana ben cy"])
    assert ledger.balances(expenses) == {"ana": 4000, "ben": -2000, "cy": -2000}


def test_the_command_prints_the_payments(tmp_path, capsys):
    (tmp_path / "trip.csv").write_text("ana,60.00,ana ben cy\nben,12.50,ben cy\n")
    main([str(tmp_path / "trip.csv")])
    assert capsys.readouterr().out == "cy pays ana 26.25\nben pays ana 13.75\n"
