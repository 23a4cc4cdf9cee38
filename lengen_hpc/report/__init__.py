"""Making tables, figures and reports from the results of any study."""
