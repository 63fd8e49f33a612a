"""The loop IR as C, CUDA and OpenCL. Nothing is decided here; fixed C is in `include`."""
