"""The built-in studies: one package each, whose `study.py` sets `STUDY` to a `Study` subclass."""
