#!/usr/bin/env bash
# Trains a sharded model on two nodes of a real Slurm, with stand-in GPUs. The first attempt loses an agent, the second
# reaches its time limit, the third has a node freeze, and the fourth must end with the losses of a local run.
# It needs root, and installs Slurm if there is none. Usage, after `make install`: tests/workflow/on_slurm_nodes.sh
. "$(dirname "$0")/local_slurm.sh"

cat > config.yaml << END
experiments:
  pair:
    task: causal_lm
    data: {source: "demo:othello", max_rows: 200, validation_size: 8, test_size: 8}
    model: {architecture: gpt2, config: {n_layer: 2, n_embd: 32, n_head: 2}}
    # With a given rate, or the pilots would take the interruptions that are meant for the training.
    train: {steps: 20, learning_rate: 1e-3, batch_size: 4, dropout: 0, precision: fp32, save_steps: 5, shard: true}
    nodes: 2
END
point=results/pair/size_all/percent_100/seed_0
snakemake --cores 1 -- $point/sample.csv
cp -r . ../local

# Each attempt waits two steps after another checkpoint, until it is told to stop or is lost.
mkdir "$scratch/site"
cat > "$scratch/site/sitecustomize.py" << END
import os, pathlib, time
if "RANK" in os.environ:
    from tests.stand_in_gpu import StandInGpu
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    gpu = StandInGpu().__enter__()
    from snaketune.training.trainer import Trainer
    def train_step(trainer, original=Trainer.train_step):
        original(trainer)
        marker = pathlib.Path(f"waiting_at_{trainer.progress.step}")
        if trainer.ranks.is_main and trainer.progress.step in (7, 12, 17) and not marker.exists():
            marker.touch()
            while not trainer.ranks.asked_to_stop:
                time.sleep(0.2)
    Trainer.train_step = train_step
END

wait_for() { until [ -e "waiting_at_$1" ]; do sleep 0.2; done; }
time_to_end() {
    local start=$SECONDS
    while [ "$(training_job)" = "$job" ]; do sleep 1; done
    echo "$1: the job ended after $((SECONDS - start)) s" | tee -a ends.txt
}
(
    agent='^\S+ -m snaketune.launch.node'
    wait_for 7
    job=$(training_job)
    echo "$(on_node 1 "$agent" | wc -l) $(on_node 2 "$agent" | wc -l)" > agents.txt
    kill -KILL "$(on_node 2 "$agent")"
    time_to_end "A killed agent"

    wait_for 12
    scontrol update JobId="$(training_job)" TimeLimit=5

    wait_for 17
    job=$(training_job)
    mapfile -t frozen < <(on_node 2 .)
    kill -STOP "${frozen[@]}"
    start=$SECONDS
    until grep -q "Rank 1 on the node node2 has not answered" $point/logs/train.log; do sleep 1; done
    echo "A frozen node: the other named it after $((SECONDS - start)) s" | tee -a ends.txt
    time_to_end "A frozen node, from then on" # srun waits for it, until Slurm marks it as down and requeues the job.
    kill -CONT "${frozen[@]}"
) &
PYTHONPATH="$scratch/site:$root:${PYTHONPATH:-}" run_snakemake --default-resources gpu_model=card -- $point/metrics.json

[ "$(cat agents.txt)" = "1 1" ]
grep -q "from then on" ends.txt
for cause in "Rank 1 on the node node2 is gone|A node was lost \(node2" "Stopped by a signal at step 12"; do
    grep -rhE -m1 "$cause" .snakemake/slurm_logs
done
grep "resuming from step 15$" $point/logs/train.log

(cd ../local && snakemake --cores 1 -- $point/metrics.json)
python - $point ../local/$point << END
import json, pathlib, sys
points = [pathlib.Path(name) for name in sys.argv[1:]]
two, one = ([json.loads(line)["loss"] for line in (point / "history.jsonl").open()] for point in points)
run, scores = json.loads((points[0] / "run.json").read_text()), [json.loads((p / "metrics.json").read_text()) for p in points]
difference = max(abs(a - b) for a, b in zip(two, one, strict=True))
print("The losses differ by", difference, "and the perplexities are", [each["perplexity"] for each in scores])
assert (run["hardware"]["ranks"], run["sharded"], len(two)) == (2, True, 20) and difference < 1e-4
assert abs(scores[0]["perplexity"] / scores[1]["perplexity"] - 1) < 1e-4
END
cat ends.txt
echo "Slurm on two nodes: passed"
