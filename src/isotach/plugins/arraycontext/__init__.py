"""An `arraycontext.ArrayContext` on lazy arrays. See docs/arraycontext.md."""

from isotach.plugins.arraycontext.releases import require_arraycontext

# Before the imports below, which an old release would fail with a less clear error.
require_arraycontext()

from isotach.plugins.arraycontext.context import IsotachArrayContext  # noqa: E402

__all__ = ["IsotachArrayContext"]
