"""From a spec to its tasks: parsing, validation, the grid and the study interface."""
