"""Works out who owes whom after a trip."""
