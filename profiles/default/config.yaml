# Snakemake reads this by itself, on every run.

# After a kill the same command goes on. The workflow holds a lock of its own, which ends with its process.
nolock: true
rerun-incomplete: true

# One point that fails does not cost the night of all the others.
keep-going: true

# The default scheduler starts a solver each time that a job ends.
scheduler: greedy
