"""Copying a sweep's results from another machine or folder."""
