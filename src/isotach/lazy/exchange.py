"""The messages of one call, over MPI."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from isotach.distributed import ending
from isotach.distributed.comm import as_bytes, assembled, in_flight, mpi, wait_all
from isotach.lazy.matching import Declaration, Route
from isotach.lazy.order import bits


@dataclass
class _Channel:
    """A private copy of a communicator. MPI allows few of those, so programs share it and divide its tags."""

    comm: Any
    tags_used: int = 0
    unfinished: dict[Post, Exchange] = field(default_factory=dict)


@cache
def _channel_key() -> int:
    return int(mpi().Comm.Create_keyval(delete_fn=lambda comm, key, channel: ending.release(channel.comm)))


class Post:
    """Where one program's messages go. Making one is collective."""

    def __init__(self, comm: Any, declarations: Sequence[Declaration]) -> None:
        channel = comm.Get_attr(_channel_key())
        if channel is None:
            channel = _Channel(ending.watch(comm.Dup()))
            comm.Set_attr(_channel_key(), channel)
        self.comm = channel.comm
        everyones = [
            end for one in declarations for end in (*one.sends, *one.receives) if _travels(end.route)
        ]
        self.has_symbolic_shapes = any(None in end.shape for end in everyones)
        own = declarations[comm.Get_rank()]
        self.sends = [end.route for end in own.sends if _travels(end.route)]
        self.receives = [end.route for end in own.receives if _travels(end.route)]
        sources, dests = {route.source for route in self.receives}, {route.dest for route in self.sends}
        self.only_sources, self.only_dests = sorted(sources - dests), sorted(dests - sources)
        self.tags: dict[Route, int] = {}
        counts: dict[tuple[int, int], int] = {}
        limit = mpi().COMM_WORLD.Get_attr(mpi().TAG_UB)
        for route in (*self.sends, *self.receives):
            counts[route[:2]] = counts.get(route[:2], 0) + 1
            self.tags[route] = (channel.tags_used + counts[route[:2]]) % limit
        self.greeting_tag = channel.tags_used % limit
        channel.tags_used += 1 + max(len(one.sends) for one in declarations)
        # The calls of all programs that began and have not finished. MPI may still use their buffers.
        self.unfinished = channel.unfinished

    def check_shapes(self, sent: Sequence[tuple[int, ...]], received: Sequence[tuple[int, ...]]) -> None:
        """Raise on every rank unless both ends of each message have one shape in this call."""
        ends = [*zip(self.sends, sent, strict=True), *zip(self.receives, received, strict=True)]
        # The two ends of a message cancel.
        digest = np.zeros(1, np.uint64)
        for end in ends:
            digest ^= np.frombuffer(hashlib.blake2b(repr(end).encode(), digest_size=8).digest(), np.uint64)
        wait_all([assembled(self.comm).Iallreduce(mpi().IN_PLACE, digest, mpi().BXOR)])
        if not digest[0]:
            return
        shapes: dict[Route, tuple[int, ...]] = {}
        for route, shape in (end for others in self.comm.allgather(ends) for end in others):
            if shapes.setdefault(route, shape) != shape:
                raise ValueError(
                    f"mismatched: {route} has shape {shapes[route]} at one end and {shape} at the other"
                )


def _travels(route: Route) -> bool:
    return route.source != route.dest


class Exchange:
    """It posts all receives at once, so a send never waits for its reader to get round to it."""

    def __init__(self, post: Post, sent_shapes: Sequence[tuple[int, ...]], inboxes: Sequence[Any]) -> None:
        if post in post.unfinished:
            post.unfinished[post].recover()
        if post.has_symbolic_shapes:
            post.check_shapes(sent_shapes, [inbox.shape for inbox in inboxes])
        self._post = post
        self._arrivals = [
            post.comm.Irecv(as_bytes(inbox), route.source, post.tags[route])
            for route, inbox in zip(post.receives, inboxes, strict=True)
        ]
        # A rank that has left learns from a message that it is waited for, so each source gets one. Nobody
        # waits for these: a rank that only sends may run ahead.
        for rank in post.only_sources:
            post.comm.Isend(b"", rank, post.greeting_tag).Free()
        for rank in post.only_dests:
            post.comm.Irecv(bytearray(), rank, post.greeting_tag).Free()
        self._arrived = 0
        self._departures: list[Any] = []
        self._done: set[int] = set()
        post.unfinished[post] = self
        in_flight[self] = sum(inbox.nbytes for inbox in inboxes)

    def recover(self) -> None:
        """Finish the messages of a call that ended in an error, lest the next call take them for its own."""
        if len(self._departures) < len(self._post.sends):
            raise RuntimeError(
                "an earlier call of this lazy program failed before it had sent all its messages, so the "
                "ranks are out of step; compile the program again on every rank"
            )
        wait_all(self._arrivals)
        self.finish(())

    def send(self, positions: Sequence[int], arrays: Sequence[Any]) -> None:
        post = self._post
        for position, array in zip(positions, arrays, strict=True):
            route = post.sends[position]
            in_flight[self] += array.nbytes
            self._departures.append(post.comm.Isend(as_bytes(array), route.dest, post.tags[route]))

    def wait(self, receives: int, inboxes: Any) -> None:
        """Wait for the receives in a bit mask."""
        wait_all([self._arrivals[position] for position in bits(receives & ~self._arrived)])
        self._arrived |= receives

    def next_part(self, parts: Sequence[int], inboxes: Any) -> int:
        """The position of a part that has all its data and has not yet run. Earlier parts go first."""
        while True:
            for position, waits in enumerate(parts):
                if waits not in self._done and not waits & ~self._arrived:
                    self._done.add(waits)
                    return position
            arrived = mpi().Request.Testsome(self._arrivals)
            for position in arrived:
                self._arrived |= 1 << position
            if not arrived:
                os.sched_yield()

    def finish(self, outboxes: Any) -> None:
        wait_all(self._departures)
        del self._post.unfinished[self._post], in_flight[self]
