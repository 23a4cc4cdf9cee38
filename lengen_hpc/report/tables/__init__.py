"""The tables: means by rows and columns, scores by length, and their files."""
