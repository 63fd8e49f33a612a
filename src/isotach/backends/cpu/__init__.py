"""The CPU back end: C with OpenMP, built by the system's compiler."""
