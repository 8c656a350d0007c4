"""This experiment compares the methods within a budget. It is the same as `lagrange-consistency budget`."""

import sys

from lagrange_consistency.cli import main

if __name__ == "__main__":
    sys.exit(main(["budget", *sys.argv[1:]]))
