"""The addition study's token numbers. Tokens 0 to 9 are the digits, and index hints come last."""

PLUS, EQUALS, EDGE, BLANK, FIRST_HINT = range(10, 15)

BY_DIGIT = ("abacus", "coupling")
"""These values of `position` number a digit by its significance, and have formats of their own."""
