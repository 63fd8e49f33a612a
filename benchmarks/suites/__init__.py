"""One module per suite; each has `run(options)`, which yields tables."""
