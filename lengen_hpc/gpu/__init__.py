"""Finding a machine's GPUs, and explaining why an installation of torch cannot use them.

Only `check.py` imports torch, so the other modules are quick to import.
"""
