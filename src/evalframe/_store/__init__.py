"""A study's records, and the SQLite file that keeps them."""
