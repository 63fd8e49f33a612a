"""What a call of an exported stencil costs from Fortran, on a domain with next to nothing to compute.

python -m benchmarks.export
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import isotach as it
from benchmarks.stencils import triad

HOST = """
use triad
real(c_double) :: a(2, 2, 4) = 1, b(2, 2, 4) = 2, out(2, 2, 4), start, finish, least = huge(1d0)
integer :: status, round, n
integer, parameter :: calls = 100000
do round = 1, 20
  call cpu_time(start)
  do n = 1, calls
    call triad_run(a=a, b=b, out=out, s=0.5d0, status=status)
  end do
  call cpu_time(finish)
  if (status /= 0) error stop triad_message()
  least = min(least, finish - start)
end do
print "(i0, a)", nint(1d9*least/calls), " ns of processor time for a call at 2x2x4"
end
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        arrays = {name: np.zeros((2, 2, 4), order="F") for name in ("a", "b", "out")}
        it.export(it.stencil(triad), (), folder, "triad", arrays | {"s": 0.5})
        Path(folder, "host.f90").write_text(HOST)
        for command in ("make -s", "gfortran -O2 -fopenmp triad.f90 host.f90 libtriad.a -o host", "./host"):
            subprocess.run(command.split(), cwd=folder, check=True)


if __name__ == "__main__":
    main()
