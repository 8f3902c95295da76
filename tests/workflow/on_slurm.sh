#!/usr/bin/env bash
# Runs a demo experiment through a real Slurm, and brings the first training job up to its time limit.
# It needs root, and installs Slurm if there is none. Usage, after `make install`: tests/workflow/on_slurm.sh
. "$(dirname "$0")/local_slurm.sh"

point=results/othello/size_800/percent_100/seed_0
# The rank is paused, so that it cannot finish before the early signal comes. Slurm wakes it along with that.
(
    until [ "$(cat $point/work/*/history.jsonl 2> /dev/null | wc -l)" -gt 20 ]; do sleep 0.2; done
    rank='^\S+ -u -m snaketune.training.worker'
    kill -STOP "$(on_node 1 "$rank" || on_node 2 "$rank")"
    scontrol update JobId="$(training_job)" TimeLimit=5
) &
# The stand-in is no CUDA device, so the job asks Slurm for it but computes on the CPU.
run_snakemake --set-resources train:gpu=1 \
    --config experiment=othello percent_sample=1 'experiments={othello: {device: cpu, train: {learning_rate: 0.01}}}'

stopped_at=$(grep -rhoP -m1 "Stopped by a signal at step \K\d+" .snakemake/slurm_logs | sort -u)
grep "resuming from step $stopped_at$" $point/logs/train.log
trainings=$(scontrol show job --oneliner | grep "rule_train_wildcards")
grep -q "gres.gpu" <<< "$trainings"
grep -q "JobState=FAILED.*TimeLimit=00:05:00" <<< "$trainings" # and not TIMEOUT: it ended ahead of the limit
grep -q '"logged"' $point/mlflow.json
cat results/summary.csv
echo "Slurm: passed"
