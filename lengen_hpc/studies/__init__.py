"""The built-in studies: in each package here, `study.py` names its `Study` subclass `STUDY`."""
