"""Many ranks over MPI. Without MPI, everything here runs as one rank."""

from isotach.distributed.decomposition import Decomposition
from isotach.distributed.halo import HaloUpdate
from isotach.distributed.topology import Block, Rectangle, Topology

__all__ = ["Block", "Decomposition", "HaloUpdate", "Rectangle", "Topology"]
