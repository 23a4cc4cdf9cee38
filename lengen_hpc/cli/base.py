"""The base class of all commands, and the arguments that several of them share."""

import atexit
import gc
import os
import signal
import sys
from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from lengen_hpc.errors import LengenError, print_warnings_plainly

# 128 + SIGPIPE. Windows has no signal.SIGPIPE.
BROKEN_PIPE_STATUS = 141


class Command(ABC):
    name: ClassVar[str]
    summary: ClassVar[str]

    @abstractmethod
    def add_arguments(self, parser: ArgumentParser) -> None:
        """Declare the command's arguments."""

    @abstractmethod
    def run(self, args: Namespace) -> int:
        """Run the command, and return its exit status."""

    def main(self, argv: Sequence[str] | None = None) -> int:
        """Parse `argv` and run the command, turning errors into a message and an exit status."""
        parser = ArgumentParser(
            prog=f"lengen {self.name}", description=self.summary, allow_abbrev=False
        )
        self.add_arguments(parser)
        print_warnings_plainly()
        # A sweep is many small objects that all stay in use, so garbage collection only costs time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        try:
            status = self.run(parser.parse_intermixed_args(argv))
            sys.stdout.flush()
        except LengenError as error:
            say(str(error))
            return error.exit_status
        except BrokenPipeError:
            # The reader, such as `head`, has exited. Python would flush stdout again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return BROKEN_PIPE_STATUS
        except OSError as error:
            say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
            return 1
        except KeyboardInterrupt:
            with suppress(OSError):  # The terminal may be gone.
                say("Stopped. Any SLURM jobs keep running; run the command again to continue.")
            return 128 + signal.SIGINT
        return status


def say(message: str) -> None:
    """Print a message to stderr, so that stdout holds only data."""
    print(message, file=sys.stderr, flush=True)


def add_sweep(parser: ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", help="the spec's path, or the sweep's name")


def add_root(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--root",
        metavar="DIR",
        help="the folder that holds checkpoints/ and analysis/ (default: $LENGEN_ROOT, else the "
        "current folder)",
    )


def add_place(parser: ArgumentParser) -> None:
    """Add the flags that say where tasks run."""
    parser.add_argument(
        "--local", action="store_true", help="run on this machine even if it has sbatch"
    )
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="the number of workers for a local run (default: one per GPU or core)",
    )
    parser.add_argument(
        "--site",
        metavar="FILE",
        help="the site profile, which describes the cluster (default: $LENGEN_SITE, else the "
        "profile that the sweep last used)",
    )


def add_set(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument(
        "--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE", help=help_text
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
