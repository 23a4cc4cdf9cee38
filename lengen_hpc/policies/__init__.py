"""Which of a sweep's tasks are wanted, given the results so far."""
