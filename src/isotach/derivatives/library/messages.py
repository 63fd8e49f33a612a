"""Halo exchanges and global reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.derivatives.library.table import Evaluated, Rules, define
from isotach.distributed.halo import exchange
from isotach.distributed.reductions import global_extreme, global_sum


def _shares(call: Evaluated) -> Any:
    """Each point's share of a global extreme."""
    is_tie = call.args[1] == call.results[0]
    return is_tie / max(global_sum(call.args[0], is_tie), 1)


def _weighted(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    shares = _shares(call)
    return (global_sum(call.args[0], np.where(shares > 0, shares * tangents[1], 0.0)),)


define(
    exchange,
    Rules(
        lambda call, t: (exchange(call.args[0], call.args[1], t[2]),),
        lambda call, g: (None, None, exchange(call.args[0], call.args[1].backwards, g[0])),
        is_linear=True,
        sends=True,
    ),
)
define(
    global_sum,
    Rules(
        lambda call, t: (global_sum(call.args[0], t[1]),),
        lambda call, g: (None, global_sum(call.args[0], g[0])),
        is_linear=True,
        sends=True,
    ),
)
define(
    global_extreme,
    Rules(_weighted, lambda call, g: (None, _shares(call) * global_sum(call.args[0], g[0])), sends=True),
)
