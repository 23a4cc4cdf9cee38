"""The tokens after the ten digits. The index hints come last."""

PLUS, EQUALS, EDGE, BLANK, FIRST_HINT = range(10, 15)
