"""What meshmode and grudge leave closed to other array contexts. Their own contexts are not affected."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from arraycontext.container.traversal import rec_keyed_map_array_container

from isotach.plugins.arraycontext import tracing
from isotach.plugins.arraycontext.releases import is_installed, load


def adapt(context_type: type, communicates: bool) -> None:
    """It does not wait for their import: a sum that grudge took on one rank alone would raise no error."""
    if is_installed("meshmode"):
        _adapt_meshmode(context_type)
    if is_installed("grudge") and communicates:
        _adapt_grudge(context_type)


@cache
def _adapt_meshmode(context_type: type) -> None:
    """`DOFArray`'s `+=` discards what its members return, so on arrays that cannot change it does nothing."""
    module = load("meshmode.dof_array", "DOFArray")

    def rebinding(in_place: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda self, other: (
            NotImplemented if isinstance(self.array_context, context_type) else in_place(self, other)
        )

    for name in ("add", "sub", "mul", "truediv", "mod", "and", "xor", "or"):
        if in_place := getattr(module.DOFArray, f"__i{name}__", None):
            setattr(module.DOFArray, f"__i{name}__", rebinding(in_place))


@cache
def _adapt_grudge(context_type: type) -> None:
    """grudge communicates only for contexts of its own class, and records messages only with pytato."""
    contexts = load("grudge.array_context", "MPIBasedArrayContext")
    module = load("grudge.trace_pair", "_RankBoundaryCommunicationEager", "BTAG_PARTITION")
    contexts.MPIBasedArrayContext.register(context_type)
    eager = module._RankBoundaryCommunicationEager

    def exchange(actx: Any, *args: Any, **kwargs: Any) -> Any:
        trace = tracing.current()
        if trace is None or not isinstance(actx, context_type):
            return eager(actx, *args, **kwargs)
        return _RecordedExchange(module, trace, *args, **kwargs)

    module._RankBoundaryCommunicationEager = exchange


class _RecordedExchange:
    """The values on both sides of the faces that are shared with one rank."""

    def __init__(
        self,
        grudge: Any,
        trace: tracing.Trace,
        dcoll: Any,
        container: Any,
        rank: int,
        *,
        comm_tag: Hashable,
        volume_dd: Any,
    ) -> None:
        faces = volume_dd.trace(grudge.BTAG_PARTITION(rank))
        ours = grudge.project(dcoll, volume_dd, faces, container)
        theirs = rec_keyed_map_array_container(
            lambda key, array: trace.swap(array, rank, (comm_tag, key)), ours
        )
        reorder = dcoll.distributed_boundary_swap_connection(faces)
        self._pair = grudge.TracePair(faces, interior=ours, exterior=reorder(theirs))

    def finish(self) -> Any:
        return self._pair
