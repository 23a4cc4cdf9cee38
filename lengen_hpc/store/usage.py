"""How much disk a sweep takes, and when it last did anything."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from lengen_hpc.store.folder import MANIFEST, SweepFolder


class Usage(NamedTuple):
    byte_count: int
    """The size of the files in `checkpoints/NAME`. Links are not followed."""
    last_activity: datetime


def usage_of(folder: SweepFolder) -> Usage:
    byte_count, newest = 0, 0.0
    folders = [top := str(folder.path)]
    for path in folders:
        # A running task may remove its files, and a colleague's folder may be closed.
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    continue
                status = entry.stat(follow_symlinks=False)
                byte_count += status.st_size
                # Commands that only read keep their locks and notes at the top.
                if status.st_mtime > newest and (path is not top or entry.name == MANIFEST):
                    newest = status.st_mtime
    return Usage(byte_count, datetime.fromtimestamp(newest, UTC))
