"""`lengen export`: one archive from which someone else can check a sweep.

Only what these modules list goes in. The records and the code are cleaned into a temporary root,
and the report is made again there, so that it cannot show what the records no longer hold.

| module | does |
|---|---|
| `export.py` | runs the steps in order |
| `staging.py` | holds the temporary root, and packs it |
| `code.py`, `records.py`, `inputs.py`, `weights.py` | choose and clean each kind of file |
| `environment.py`, `readme.py` | say how to install and check the archive |
| `identities.py` | finds the paths, names and commits that an anonymous export must not hold |
| `redaction.py`, `scanning.py` | replace those and the secrets, or find them in any file |
"""
