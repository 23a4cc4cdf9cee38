"""`lengen reproduce`: running a task again in a scratch folder, and comparing the two runs."""
