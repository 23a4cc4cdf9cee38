"""The sorting study: train on short lists of numbers, and score on longer ones."""
