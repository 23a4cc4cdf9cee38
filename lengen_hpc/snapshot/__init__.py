"""The user's project: its snapshot, each task's own copy, and what has changed since a task ran."""
