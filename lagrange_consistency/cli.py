"""This is the `lagrange-consistency` command. Each subcommand imports what it needs only once it runs."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence

import tyro

from lagrange_consistency.commands.evaluate import evaluate
from lagrange_consistency.commands.export import export
from lagrange_consistency.commands.output import BAD_INPUT, FAILED, INTERRUPTED, say
from lagrange_consistency.commands.predict import predict
from lagrange_consistency.commands.reports import label, mimic
from lagrange_consistency.commands.studies import budget, tune
from lagrange_consistency.commands.tasks import check, init
from lagrange_consistency.errors import InputError, TrainingError

_RESUME = "Finished work is kept, and the same command goes on from it."


def run(command: Callable[[], int]) -> int:
    """Run `command`, and turn the errors that users can mend into one line and an exit status."""
    try:
        return command()
    except InputError as error:
        status, message = BAD_INPUT, f"error: {error}"
    except TrainingError as error:
        status, message = FAILED, f"error: {error}. Finished trainings are kept."
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        status, message = FAILED, f"error: {error.strerror or error}{where}. {_RESUME}"
    except KeyboardInterrupt:
        status, message = INTERRUPTED, f"Interrupted. {_RESUME}"
    say(message, sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # spares the last collection, which takes half a second with torch loaded
    commands = (budget, tune, predict, evaluate, export, check, init, mimic, label)
    named: dict[str, Callable[..., int]] = {command.__name__: command for command in commands}
    about = "Train image classifiers whose class and findings agree, within a stated budget."
    return run(
        lambda: tyro.extras.subcommand_cli_from_dict(
            named, prog="lagrange-consistency", description=about, args=arguments
        )
    )
