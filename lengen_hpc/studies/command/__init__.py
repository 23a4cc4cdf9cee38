"""Any program as a study: what runs a spec's `command`."""
