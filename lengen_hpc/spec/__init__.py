"""From a spec's YAML to its tasks: the document, values, ranges, draws, `--set` and `--where`."""
