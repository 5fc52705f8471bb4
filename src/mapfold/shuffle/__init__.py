"""Columns, the key form, sorted runs and their merge. Only `runfile` and `bounds` load without NumPy."""
