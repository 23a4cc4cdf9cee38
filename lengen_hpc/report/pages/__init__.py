"""The reports in words: `report.html`, its findings, and a study's `report.md`."""
