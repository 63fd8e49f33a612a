"""The `cuda` and `opencl` back ends. All but `cuda.py`, `nvrtc.py` and `opencl.py` is common to both."""
