"""One module per data set. Each has `evaluate(binary, rows) -> Score` and a line in the table in run.py."""
