"""Sorting that crawls while the file `slow` exists, so that it outlasts a real time limit."""

import os
import time
from pathlib import Path, PurePosixPath

from undrawn_sorting import Sorting as UndrawnSorting


class Sorting(UndrawnSorting):
    def run(self, params, workspace):
        progress = workspace.progress

        def slow_progress(step, *arguments):
            if Path(os.environ["MARKS"], "slow").exists():
                time.sleep(0.2)
            progress(step, *arguments)

        workspace.progress = slow_progress
        return super().run(params, workspace)

    def folder(self, params):
        """Where the tests look for a toy task."""
        return PurePosixPath()
