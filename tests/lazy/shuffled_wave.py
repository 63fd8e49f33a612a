"""One step of the wave solver, declared in an order that the hash seed picks. Rank 0 prints all digests."""

import hashlib
import json
import os
import random

from examples import wave_dg
from isotach import lazy
from isotach.distributed.comm import communicator


def shuffled(mapping):
    return dict(draw.sample(list(mapping.items()), len(mapping)))


comm = communicator()
draw = random.Random(f"{os.environ['PYTHONHASHSEED']} {comm.rank}")
space = wave_dg.Space(1, 4, comm.rank, comm.size)
space.neighbours = shuffled(space.neighbours)
wave_dg.FIELDS = tuple(draw.sample(wave_dg.FIELDS, 3))
program = lazy.compile(shuffled(wave_dg.step_graph(space)))
arguments = shuffled(wave_dg.plane_wave(space, 0.0) | {"dt": 0.01})
lowered, state = program.lower(**arguments), program(**arguments)
texts = lowered.source.encode(), b"".join(state[name].tobytes() for name in sorted(state))
digests = comm.gather([lowered.fingerprint, *(hashlib.sha256(text).hexdigest() for text in texts)])
if comm.rank == 0:
    print(json.dumps(digests))
