"""The command line: each command parses its arguments, calls `api`, and prints the result."""
