#!/usr/bin/env bash
# Runs a demo experiment through a real one-node Slurm from Debian's packages, with a device file standing in for
# a GPU, and brings the first training job up to its time limit. For a throw-away machine: it needs root, installs
# packages and writes /etc/slurm. Usage, after `make install`: tests/workflow/on_slurm.sh
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
export PATH="$root/.venv/bin:$PATH" MLFLOW_DISABLE_TELEMETRY=true
if [ -e /etc/slurm/slurm.conf ]; then
    echo "This machine already has a Slurm config, which this script will not replace." >&2
    exit 1
fi
if [ "${1:-}" != isolated ]; then
    apt-get update -qq
    apt-get install -y -qq slurmctld slurmd slurm-client munge iproute2
    # Slurm listens wherever the host's name points, so it gets a name and a network that know only loopback.
    exec unshare --net --uts "$0" isolated
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # With 127.0.0.1 alone, glibc takes IPv4 for absent and resolves no name.
hostname localhost

scratch=$(mktemp -d)
chmod 755 "$scratch"
daemons=()
finish() {
    timeout 5 scancel --me || true
    kill "${daemons[@]}" || true
    rm -f /etc/slurm/slurm.conf /etc/slurm/gres.conf
}
trap finish EXIT

mknod "$scratch/gpu0" c 1 3
host=$(hostname -s)
echo "Name=gpu File=$scratch/gpu0" > /etc/slurm/gres.conf
cat > /etc/slurm/slurm.conf << END
ClusterName=loopback
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$scratch/munge.socket
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MinJobAge=3600
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
END
mungekey --create --keyfile "$scratch/munge.key"
munged --foreground --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" &> "$scratch/munge.log" &
daemons+=($!)
sleep 1
for daemon in slurmctld slurmd; do
    "$daemon" -D &> "$scratch/$daemon.log" &
    daemons+=($!)
done
until sinfo --noheader 2> /dev/null | grep -q idle; do
    sleep 1
    kill -0 "${daemons[-1]}" && kill -0 "${daemons[-2]}" || { tail "$scratch"/*.log >&2 && exit 1; }
done

snaketune init "$scratch/study"
cd "$scratch/study"
point=results/othello/size_1600/percent_100/seed_0
# The rank is paused, so that it cannot finish before the early signal comes. Slurm wakes it along with that.
(
    until [ "$(cat $point/work/*/history.jsonl 2> /dev/null | wc -l)" -gt 20 ]; do sleep 0.2; done
    job=$(squeue --me --noheader --format "%i %k" | awk '/rule_train_wildcards/ {print $1}')
    rank=$(ps -o pid=,args= -p "$(scontrol listpids "$job" | awk 'NR > 1 {print $1}' | paste -sd,)" |
        awk '/snaketune.training.worker/ && !/launch.torchrun/ {print $1}')
    kill -STOP "$rank"
    scontrol update JobId="$job" TimeLimit=5
) &
daemons+=($!)
# The stand-in is no CUDA device, so the job asks Slurm for it but computes on the CPU.
snakemake --profile profiles/slurm --slurm-status-command squeue --slurm-init-seconds-before-status-checks 3 \
    --seconds-between-status-checks 3 --set-resources train:gpu=1 \
    --config experiment=othello percent_sample=1 'experiments={othello: {device: cpu}}'

stopped_at=$(grep -rhoP -m1 "Stopped by a signal at step \K\d+" .snakemake/slurm_logs | sort -u)
grep "resuming from step $stopped_at$" $point/logs/train.log
trainings=$(scontrol show job --oneliner | grep "rule_train_wildcards")
grep -q "gres.gpu" <<< "$trainings"
grep -q "JobState=FAILED.*TimeLimit=00:05:00" <<< "$trainings" # and not TIMEOUT: it ended ahead of the limit
grep -q '"logged"' $point/mlflow.json
cat results/summary.csv
echo "Slurm: passed"
