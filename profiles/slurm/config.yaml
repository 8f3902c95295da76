# snakemake --profile profiles/slurm
# Training and scoring ask for an experiment's `gpus` (default 1), `slurm.minutes` and `slurm.memory_gb`, and
# insist on CUDA. Downloads, MLflow and the report stay on this host. docs/operating.md says more.
executor: slurm
jobs: 50
local-cores: 4

# A training that nears its time limit leaves a checkpoint, and its retry goes on from there.
retries: 3

# Shared file systems show a finished job's files late.
latency-wait: 60

default-resources:
  mem_mb: 8000
  runtime: 120
  # One task a job: torchrun starts the ranks.
  tasks_per_gpu: 0
  # slurm_account: my_account
  # For the jobs without a GPU. An experiment's `slurm.partition` and `slurm.gpu_model` are for the others.
  # slurm_partition: cpu
