"""The transformer and its optimizer. The login node imports nothing here but `encodings`."""
