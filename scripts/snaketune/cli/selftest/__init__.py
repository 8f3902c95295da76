"""`snaketune selftest`: does this machine train correctly? It needs no network, Snakemake or MLflow."""
