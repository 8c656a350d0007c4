"""This runs the command as `python -m lagrange_consistency`, which is how `torchrun -m` starts it."""

import sys

from lagrange_consistency.cli import main

if __name__ == "__main__":
    sys.exit(main())
