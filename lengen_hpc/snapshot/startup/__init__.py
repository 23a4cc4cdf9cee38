"""This folder is first on a task's PYTHONPATH, so each Python process runs our `sitecustomize`."""
