"""Result files, prices and the store."""
