"""The one owner of all that spans trials, and the client through which workers reach it."""
