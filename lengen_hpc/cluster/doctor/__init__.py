"""`lengen doctor`: checking a cluster from the login node, and trying out one task on it."""
