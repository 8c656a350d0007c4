"""`python -m lagrange_consistency`, which is the form that `torchrun -m` starts."""

import sys

from lagrange_consistency.cli import main

if __name__ == "__main__":
    sys.exit(main())
