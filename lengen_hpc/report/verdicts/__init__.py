"""Whether one method is better than another: the statistics, and their tables and figure."""
