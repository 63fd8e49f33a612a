"""Scheduled IR to the loop IR: vectorisation, addresses, value numbering and loop-invariant code motion."""
