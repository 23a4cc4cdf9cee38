"""Reading what earlier releases have stored. No other module knows that there were any.

Releases 0.1.0 (two of them) and 0.2.0 wrote format 1, each with more fields than the one before.
Their files are converted in memory as they are read, and are never rewritten for that.

A sweep keeps the format in which it was begun. Its queued jobs run the code of their own release,
which refuses a higher format, so whatever we add to such a sweep is still marked as format 1, and
only has more fields. Each conversion therefore leaves alone what a record already has.

- `records`: manifests, journal entries, results and attempts
- `commands`: how a command's values were spelled
- `parameters`: a task's parameters, which need the study's class
- `saves`: resume saves
- `snapshots`: the snapshots from before 0.2.0, which have no layout
- `dependency_lists`: what a task depended on
- `project_copies`: the layout, inventory and log of a task's copy of the project
- `faults`: the results that an earlier release may have got wrong
"""
