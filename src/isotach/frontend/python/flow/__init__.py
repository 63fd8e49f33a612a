"""Control flow that is left to run time: jumps, branches, phi nodes and loop-carried values."""
