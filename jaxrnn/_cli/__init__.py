"""The `jaxrnn` command. docs/command-line.md is its manual.

`arguments` and `descriptors` turn the command line into `Case`s, `workloads` prepares a pass of a
case, `measure` times and checks it, and `report` prints the result. `bench` ties them together.
"""

import json
import os
import signal
import sys
from collections.abc import Sequence

import jax

from jaxrnn._cli import arguments, bench, report
from jaxrnn._cli.case import UsageError
from jaxrnn._runtime import info


def _fail(message: str, status: int) -> int:
    report.tell(message)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status: 0, or one of three kinds of failure.

    1 is a failed check, 2 a command that could not run, and 3 a file with problems that could not.
    """
    try:
        options = arguments.parse(argv)
        if options.command == "info":
            print(json.dumps(info()), flush=True)
            return 0
        failures, skipped = bench.run(options)
        if failures:
            return _fail(f"check failed for {', '.join(failures)}.", 1)
        if skipped:
            return _fail(f"skipped {skipped} of the problems.", 3)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UsageError, OSError, MemoryError, jax.errors.JaxRuntimeError) as error:
        return _fail(f"error: {str(error) or 'out of memory.'}", 2)
    except KeyboardInterrupt:
        return _fail("interrupted.", 128 + signal.SIGINT)
    return 0
