"""`python -m isotach` is the `isotach` command."""

import sys

from isotach.cli import main

sys.exit(main())
