"""What the rules are called in this run.

Snakemake takes no rule with wildcards as a target. So when `train` is asked for, that name goes to a rule that stands
for every point, and the rule for one point is called `train_each`.
"""

from snaketune.errors import UserError
from snaketune.pipeline.actions import BASELINE
from snaketune.pipeline.stages import STAGES
from snaketune.planning.adapter import Snakemake, targets_among

_PUBLIC_WITH_WILDCARDS = (
    *("download", "preprocess", "train_tokenizer", "encode", "sample", "audit"),
    *("train", "evaluate", "evaluate_baseline", "log_mlflow", "log_experiment"),
)
_OF_STAGES = {stage.rule or name for name, stage in STAGES.items()}
_OF_STAGES |= {f"{name}_{BASELINE}" for name, stage in STAGES.items() if stage.at_baseline}
_OTHERS = ("all", "default", "export", "suspects", "to_label", "written_beside")


class RuleNames:
    def __init__(self, snakemake: Snakemake) -> None:
        renamed = snakemake.renamed
        # The Snakemake on a cluster's node is asked for the single job.
        public = {renamed(name + end): name for name in _PUBLIC_WITH_WILDCARDS for end in ("", "_each")}
        on_node = snakemake.is_cluster_job
        self.asked_for = sorted(
            public[name] for name in targets_among(public) if on_node == (name != renamed(public[name]))
        )
        self.declared = {renamed(name): name for name in (*_OF_STAGES, *_OTHERS)}
        """By the name that Snakemake knows."""
        self.declared |= {renamed(f"{name}_each"): name for name in self.asked_for}
        for name in snakemake.rules_with_set_resources & set(map(renamed, self.asked_for)):
            raise UserError(
                f"With {name} as a target, the rule for a single job is called {name}_each. Use that name in "
                "--set-resources and --set-threads."
            )

    def for_one_job(self, name: str) -> str:
        return f"{name}_each" if name in self.asked_for else name
