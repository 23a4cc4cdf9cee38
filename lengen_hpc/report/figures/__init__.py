"""The figures. `chart.py` draws any metric along the length, the step or a parameter."""
