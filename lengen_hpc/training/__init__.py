"""The transformer and its optimizer. Only `architecture` and `encodings` load without torch."""
