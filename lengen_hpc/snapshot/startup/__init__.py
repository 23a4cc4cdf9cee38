"""A task's PYTHONPATH starts with this folder, so that each of its Pythons runs `sitecustomize`."""
