"""Finding a machine's GPUs, and saying why torch cannot use them. Only `check` imports torch."""
