"""Deciding which of a sweep's tasks are needed: by a search, by a tuning, or by `--where`."""
