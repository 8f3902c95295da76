"""`snaketune check`: what a run of this config would do, and what it would cost."""
