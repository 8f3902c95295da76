"""What the rules are called in this run.

Snakemake takes no rule with wildcards as a target. So when `train` is asked for, that name goes to a rule that stands
for every point, and the rule for one point is called `train_each`.
"""

from snaketune.planning.adapter import Snakemake, is_target
from snaketune.utils.errors import UserError, refusing_plainly


class RuleNames:
    def __init__(self, snakemake: Snakemake) -> None:
        self._snakemake = snakemake
        self.asked_for: set[str] = set()
        self.declared = {"default": "default"}
        """The names in `rules/`, by those that Snakemake knows. `snaketune init` writes the first."""

    def for_one_job(self, name: str) -> str:
        snakemake, each = self._snakemake, f"{name}_each"
        # The Snakemake on a cluster's node is asked for the single job.
        if snakemake.only_lists_rules or not is_target(snakemake.renamed(each if snakemake.is_cluster_job else name)):
            return name
        if snakemake.renamed(name) in snakemake.rules_with_set_resources:
            with refusing_plainly():
                raise UserError(
                    f"With {name} as a target, the rule for a single job is called {each}. Use that name in "
                    "--set-resources and --set-threads."
                )
        self.asked_for.add(name)
        return each
