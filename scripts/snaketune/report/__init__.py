"""The summary table and the report page."""
