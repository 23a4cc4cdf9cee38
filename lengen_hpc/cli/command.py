"""A command: its flags, and the one place where errors become messages and exit statuses."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lengen_hpc.errors import LengenError, print_warnings_plainly

# 128 + SIGPIPE, a name that Windows lacks.
BROKEN_PIPE_STATUS = 141


def say(message: str) -> None:
    """Messages go to stderr, so that stdout holds data alone."""
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]

    def main(self, words: Sequence[str] | None = None) -> int:
        parser = argparse.ArgumentParser(
            prog=f"lengen {self.name}", description=self.summary, allow_abbrev=False
        )
        self.add_arguments(parser)
        print_warnings_plainly()
        # A sweep is many small objects that all stay in use, so collecting only costs time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        try:
            status = self.run(parser.parse_intermixed_args(words))
            sys.stdout.flush()
        except LengenError as error:
            say(str(error))
            return error.exit_status
        except BrokenPipeError:
            # The reader, such as `head`, has left; Python would flush again on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return BROKEN_PIPE_STATUS
        except OSError as error:
            say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
            return 1
        except KeyboardInterrupt:
            with suppress(OSError):  # The terminal may be gone.
                say("Stopped. SLURM's jobs go on, and nothing is lost; repeat it to continue.")
            return 128 + signal.SIGINT
        return status


def add_sweep(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", help="the spec's path, or the sweep's name")


def add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--root",
        metavar="DIR",
        help="where checkpoints/ and analysis/ are (default: LENGEN_ROOT, else this folder)",
    )


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="only tasks with this value, or one of a list (seed=1,2); repeat to narrow further",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
