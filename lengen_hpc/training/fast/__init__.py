"""Two faster ways to the stock transformer's gradient. `selector.py` chooses the path."""
