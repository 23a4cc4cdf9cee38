"""The records in a sweep's folder: manifest, journal, results and provenance."""
