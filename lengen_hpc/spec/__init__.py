"""Reading a spec, the YAML file that describes a sweep, and expanding it into tasks."""
