"""This script exports every logged study of one task, as `lagrange-consistency export` does."""

import sys
from collections.abc import Sequence

from analysis import command
from lagrange_consistency.export import paper
from lagrange_consistency.export.files import Outputs
from lagrange_consistency.export.logged import downloaded
from lagrange_consistency.export.pooling import Pooled


def build(options: command.Options) -> Outputs:
    """Rebuild the comparison's tables and figures from MLflow, pooling separate invocations."""
    with downloaded(options) as studies:
        return paper.outputs(Pooled(paper.comparable(studies)))


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run("compare", build, arguments)


if __name__ == "__main__":
    sys.exit(main())
