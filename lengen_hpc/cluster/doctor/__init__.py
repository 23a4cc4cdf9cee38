"""`lengen doctor`: checking a cluster from the login node, and rehearsing a sweep on it."""
