"""Between the trace and Python's real objects: inputs, guards, loads, stores and host calls."""
