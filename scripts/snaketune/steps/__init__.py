"""One module a rule, run as `python -m snaketune.steps.<rule> JOB`."""
