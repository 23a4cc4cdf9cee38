"""The study that runs a spec's `command`: any program that prints or writes its metrics."""
