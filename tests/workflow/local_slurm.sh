# Sourced by on_slurm.sh and on_slurm_nodes.sh. It starts Debian's Slurm with two nodes, each with a device file for a
# GPU, and goes on in a new project. The calling script runs again in namespaces of its own, so the daemons know only a
# loopback device, /etc stays as it is, and every process ends with the script.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
export PATH="$root/.venv/bin:$PATH" MLFLOW_DISABLE_TELEMETRY=true
if [ "${1:-}" != isolated ]; then
    if ! command -v slurmctld > /dev/null; then
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge iproute2
    fi
    exec unshare --net --uts --pid --mount-proc --kill-child "$0" isolated
fi

scratch=$(mktemp -d)
chmod 755 "$scratch"
echo "Working in $scratch"
ip link set lo up
echo "127.0.0.1 localhost" > "$scratch/hosts"
for number in 1 2; do
    ip address add "192.0.2.$number/32" dev lo
    echo "192.0.2.$number node$number" >> "$scratch/hosts"
done
mount --bind "$scratch/hosts" /etc/hosts
mount -t tmpfs none /etc/slurm
hostname localhost

mknod "$scratch/gpu0" c 1 3
echo "Name=gpu Type=card File=$scratch/gpu0" > /etc/slurm/gres.conf
cat > /etc/slurm/slurm.conf << END
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny
AuthInfo=socket=$scratch/munge/socket
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool-%n
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd-%n.pid
SlurmdLogFile=$scratch/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MinJobAge=3600
ReturnToService=2
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node[1-2] Port=[17001-17002] CPUs=16 RealMemory=64000 Gres=gpu:card:1
PartitionName=main Nodes=ALL Default=YES State=UP
END
mungekey --create --keyfile "$scratch/munge.key"
mkdir "$scratch/munge"
# Each host has its own, since one munged would take a job's second node for a replay of the first.
start_munge() {
    mount -t tmpfs none "$scratch/munge"
    munged --force --key-file "$scratch/munge.key" --socket "$scratch/munge/socket" --log-file "$scratch/munge/log" \
        --pid-file "$scratch/munge/pid" --seed-file "$scratch/munge/seed"
}
export scratch && export -f start_munge
start_munge &> "$scratch/munge.log"
slurmctld -D &> "$scratch/slurmctld.log" &
daemons=($!)
for node in node1 node2; do
    unshare --uts --mount bash -c "hostname $node && start_munge && exec slurmd -D" &> "$scratch/$node.log" &
    daemons+=($!)
done
until [ "$(sinfo --noheader --states idle --format %D 2> /dev/null)" = 2 ]; do
    sleep 1
    for daemon in "${daemons[@]}"; do
        kill -0 "$daemon" || { tail "$scratch"/*.log >&2 && exit 1; }
    done
done

# The ids of the processes on node $1 whose command matches $2.
on_node() { pgrep --ns "${daemons[$1]}" --nslist uts --full "$2"; }
training_job() { squeue --me --noheader --states running --format "%i %k" | awk '/rule_train_wildcards/ {print $1}'; }
run_snakemake() {
    snakemake --profile profiles/slurm --slurm-status-command squeue --slurm-init-seconds-before-status-checks 3 \
        --seconds-between-status-checks 3 "$@"
}

snaketune init "$scratch/study"
cd "$scratch/study"
