"""Makes Isotach known to icon4py's command lines, as `isotach_cpu`, `isotach_cuda` and `isotach_opencl`.

Importing this is enough, so it also serves as a plug-in of pytest: `-p isotach.plugins.icon4py`.
"""

from icon4py.model import common

from isotach.plugins.versions import require

require("icon4py", common.__version__, ">=0.4.1,<0.5")

from icon4py.model.common import model_backends  # noqa: E402

from isotach.plugins import gt4py_next  # noqa: E402

model_backends.BACKENDS |= {backend.name: backend for backend in gt4py_next.BACKENDS.values()}


def take_over(backend: str) -> None:
    """icon4py names its compiled backends by a factory and a device, and allocates by the device alone."""
    for name, entry in model_backends.BACKENDS.items():
        if model_backends.is_backend_descriptor(entry):
            model_backends.BACKENDS[name] = gt4py_next.BACKENDS[backend]
