"""Which method is most accurate within a budget? The same as `lagrange-consistency budget`."""

import sys

from lagrange_consistency.cli import main

if __name__ == "__main__":
    sys.exit(main(["budget", *sys.argv[1:]]))
