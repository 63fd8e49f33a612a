"""The GPU schedule of one kernel, which CUDA and OpenCL share. docs/gpu.md describes it."""
