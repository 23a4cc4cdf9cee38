"""The files of a sweep: its manifest, journal, code snapshots, attempts and results."""
