"""From the config to what the rules need: which jobs there are, which have to run, and their commands."""

import gc
import json
import os
import re
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snaketune import RESULTS_VARIABLE, SNAKEFILE
from snaketune.config.experiment import Experiment
from snaketune.digests import digest_json
from snaketune.errors import UserError, refusing_plainly
from snaketune.launch import forked
from snaketune.pipeline.actions import BASELINE, Action
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.model_cache import has_dropped_weights
from snaketune.pipeline.paths import LENT_TO_CONDA, PLANS, POINT_PATTERN, RESULTS, ExperimentPaths
from snaketune.pipeline.records import RunPlan
from snaketune.pipeline.results import read_experiment
from snaketune.pipeline.stages import STAGES, is_forced, rule_of
from snaketune.planning import triggers
from snaketune.planning.adapter import Snakemake, for_rules, with_signature
from snaketune.planning.new_defaults import notices_of_new_defaults
from snaketune.planning.progress import PlannedJob
from snaketune.planning.resources import Resources
from snaketune.planning.rule_names import RuleNames
from snaketune.planning.snakemake_log import keep_off_terminal
from snaketune.planning.study import checked_study, files_read_by, require_files
from snaketune.tracking.state import is_logged
from snaketune.versions import require_supported_versions
from snaketune.watchdog import own_descendants

PLAN_VARIABLE = "SNAKETUNE_PLAN"
"""Tells the Snakemake of a cluster job the run's plan, since the config may have been edited while the job queued."""

_ON_RANKS = ("train", "evaluate", "validate", "find_suspects", "choose_to_label")


class Plan:
    def __init__(self, snakemake: Snakemake) -> None:
        gc.set_threshold(100_000)  # Searching a growing DAG for garbage would be a tenth of planning.
        self.snakemake = snakemake
        self.results = Path("results") if snakemake.has_prefix else RESULTS
        """As the rules' outputs have to name it: Snakemake adds a module's prefix to them."""
        if not snakemake.uses_conda:  # Its jobs have packages of their own, which the ranks check.
            require_supported_versions()
        self.rule_names = RuleNames(snakemake)
        self.experiments, self.selected = self._read_config()
        self.graph, self.must_run = Graph(self.experiments, self.selected), cache(self._must_run)
        self._by_receipt: dict[str, Action] = {}
        own_descendants()
        if snakemake.is_main_process:
            for notice in notices_of_new_defaults(self.selected):
                print(f"{notice}\n", file=sys.stderr, flush=True)
        if not snakemake.shows_job_blocks:
            # Only Snakemake knows why a cluster ended a job.
            hides_failures = not (snakemake.has_job_limit or snakemake.shows_failed_logs)
            keep_off_terminal(self.rule_names.declared, hides_failures)
        self.resources = Resources(snakemake, self.graph, self.must_run, self.rule_names)

    def require_same_module(self, other: Snakemake) -> None:
        results = Path(os.environ.get(RESULTS_VARIABLE, "results"))
        if (other.module_config, other.has_prefix, results) != (
            self.snakemake.module_config,
            self.snakemake.has_prefix,
            RESULTS,
        ):
            raise UserError("A workflow can hold snaketune once. Put all experiments into the config of one module.")

    def _read_config(self) -> tuple[dict[str, Experiment], dict[str, Experiment]]:
        if self._inherited and (plan := RunPlan.read(self._inherited)):
            return plan.experiments, plan.selected
        snakemake = self.snakemake
        if snakemake.module_config is not None:
            study = checked_study([], snakemake.module_config, check_files=False)
        else:
            defaults = [path for path in (Path("config.yaml"), SNAKEFILE.with_name("config.yaml")) if path.exists()]
            files = snakemake.config_files or defaults[:1] or [Path("config.yaml")]
            study = checked_study(files, snakemake.overrides, check_files=False)
        return study.widened(), study.selected

    @property
    def _inherited(self) -> Path | None:
        is_given = self.snakemake.is_cluster_job and PLAN_VARIABLE in os.environ
        return Path(os.environ[PLAN_VARIABLE]) if is_given else None

    # What the run is asked for

    def each_experiment(self, path: Callable[[ExperimentPaths], Path]) -> list[str]:
        return triggers.as_inputs(path(ExperimentPaths(name)) for name in self.selected)

    def every_job_of(self, rule: str) -> list[str]:
        """Gives the receipts of the jobs of this rule that the default target needs."""
        needed = self.graph.upstream(*(self.graph.action("log_experiment", name) for name in self.selected))
        return triggers.as_inputs(action.receipt for action in needed if rule_of(action) == rule)

    def nothing_for(self, rule: str, reason: str) -> list[str]:
        print(f"This config has nothing for the rule {rule}: {reason}.", file=sys.stderr, flush=True)
        return []

    @for_rules
    def writer_of(self, wildcards: Any) -> list[str]:
        """Gives the receipt of the job that writes a file besides its declared outputs."""
        graph, file = self.graph, RESULTS / wildcards.experiment / wildcards.file
        if place := re.match(rf"({BASELINE}|{POINT_PATTERN})/", wildcards.file):
            return triggers.as_inputs([graph.action("evaluate", wildcards.experiment, place[1]).receipt])
        writers = map(graph.action, ("summary", "report"))
        return triggers.as_inputs(each.receipt for each in writers if file in STAGES[each.stage].extras(each))

    def exports(self) -> list[str]:
        whispers = {name: each for name, each in self.selected.items() if each.task == "speech_seq2seq"}
        tuned = [ExperimentPaths(name).point(point).export for name, each in whispers.items() for point in each.points]
        untouched = [ExperimentPaths(name).baseline.export for name in whispers if self._exports_untouched(name)]
        return triggers.as_inputs([*tuned, *untouched])

    def _exports_untouched(self, name: str) -> bool:
        """Only as the champion: a poor model's export may fail its check, and that would stop the others."""
        from snaketune.evaluation.champion import choose_champion

        with refusing_plainly():
            champion = choose_champion(read_experiment(name, self.experiments[name], self.graph))
        return champion is not None and champion.point is None

    def suspects(self) -> list[str]:
        speech = [name for name, each in self.selected.items() if each.has_training_clips]
        return triggers.as_inputs(ExperimentPaths(name).suspects for name in speech)

    def lists_to_label(self) -> list[str]:
        names = [name for name, each in self.selected.items() if each.data.unlabelled and each.points]
        return triggers.as_inputs(ExperimentPaths(name).to_label for name in names)

    @cached_property
    def forced(self) -> list[str]:
        """What `-R` names, and the models that are asked for after `clean` has dropped their weights."""
        declared, graph = self.rule_names.declared, self.graph
        targets = {declared.get(target, target) for target in self.snakemake.targets}
        targets |= set(map(str, self.exports())) if "export" in targets else set()
        models = [Path(target).with_name("model") for target in targets if Path(target).name in ("model", "export")]
        parents = filter(None, map(graph.parent, graph.selected_and_parents))
        models += [parent.folder.published.model for parent in parents]
        named = [declared.get(name, name) for name in self.snakemake.forced]
        return [*named, *sorted(str(model) for model in models if has_dropped_weights(model))]

    # Which jobs run

    def inputs(self, stage: str) -> Callable[[Any], list[str]]:
        """Gives a rule's input function, which also tells Snakemake whether the job has to run."""

        def inputs(wildcards: Any) -> list[str]:
            action = self._action(stage, wildcards)
            self._by_receipt[str(action.receipt)] = action
            # The receipt is written last, so it stands for all of a job's files, also on a shared file system.
            receipts = [earlier.receipt for earlier in self.graph.inputs(action)]
            with refusing_plainly():
                if self.snakemake.only_touches:  # Not yet known while the Snakefile is read.
                    raise UserError("--touch cannot mark results as current, since no file time decides that.")
                if self.snakemake.grouped_rules & self.rule_names.declared.keys():
                    # Snakemake does not say when a job within a group starts.
                    raise UserError("--groups could cost files that you keep among the results. Leave it out.")
                made = [file for file in files_read_by(action) if file in self._made_by_other_rules]
                must_run = not self.snakemake.is_cluster_job and self.must_run(action)
            if self.snakemake.is_main_process and not made:  # What the user's rule makes has a real time.
                triggers.backdate(action.receipt)
            return [*triggers.as_inputs([*receipts, *made]), triggers.trigger(must_run)]

        return with_signature(inputs)

    @cached_property
    def _made_by_other_rules(self) -> set[str]:
        """The user's files are checked here, and not with the config, because a later rule may make them."""
        graph = self.graph
        downloads = [graph.action(f"download_{what}", name) for name in self.selected for what in ("corpus", "model")]
        made = {file for each in downloads for file in files_read_by(each) if self.snakemake.has_rule_for(file)}
        if not self.snakemake.is_cluster_job:
            require_files(graph, to_be_made=made)
        return made

    def _must_run(self, action: Action) -> bool:
        if any(map(self.must_run, self.graph.inputs(action))) or is_forced(action, self.forced):
            return True
        is_logging = action.stage in ("log_mlflow", "log_experiment")
        return not self.graph.is_current(action) or (is_logging and not is_logged(action.folder.mlflow))

    @property
    def outdated(self) -> list[Action]:
        """Those in the DAG that had to run, also where `--until` has then cut them off."""
        return list(filter(self.must_run, self._by_receipt.values()))

    def _action(self, stage: str, wildcards: Any) -> Action:
        at = dict(wildcards.items())
        place = "size_{dataset_size}/percent_{percent_sample}/seed_{seed}".format(**at) if "seed" in at else ""
        stage = stage.format(**at)
        if not place and STAGES[stage].at_baseline:
            place = BASELINE
        return self.graph.action(stage, at.get("experiment", ""), place, at.get("part", ""))

    def jobs_to_run(self) -> dict[int, PlannedJob]:
        """By Snakemake's numbers, once it has built the DAG."""
        budget = self.resources.budget
        jobs = [
            (number, action, gpus)
            for number, outputs, gpus in self.snakemake.jobs_to_run()
            for action in filter(None, map(self._by_receipt.get, outputs))
        ]
        devices = budget.gpus if budget.is_local else max(1, sum(gpus for *_, gpus in jobs))
        least = budget.has_cuda / budget.jobs_per_card
        return {number: PlannedJob(action, max(gpus, least) / devices) for number, action, gpus in jobs}

    # Their commands

    @for_rules
    def command(self, wildcards: Any, output: Any, threads: int, resources: Any) -> list[str]:
        """Snakemake takes no note of a param that follows from `output`, so another plan or Python reruns nothing."""
        action = self._by_receipt[str(output.receipt)]
        address = {"stage": action.stage, "name": action.name, "place": action.place, "part": action.part}
        arguments = [str(self.file), json.dumps({k: v for k, v in address.items() if v}, separators=(",", ":"))]
        if action.stage in _ON_RANKS:
            gpus = resources.gpu if isinstance(resources.gpu, int) else 0  # A dry run may leave it open.
            arguments.append(self.resources.runtime(action, gpus, threads).model_dump_json(exclude_defaults=True))
        return [*self._python, "-m", f"snaketune.steps.{STAGES[action.stage].module or action.stage}", *arguments]

    @cached_property
    def file(self) -> Path:
        if self._inherited:
            return self._inherited
        plan = RunPlan(experiments=self.experiments, selected=self.selected, forced=self.forced)
        file = PLANS / f"{digest_json(plan.as_json())}.json"
        if self.snakemake.needs_commands:
            plan.write(file)
        return file

    @cached_property
    def _python(self) -> list[str]:
        if self.snakemake.uses_conda:  # Snakemake clears PYTHONPATH in a conda environment.
            return ["env", f"PYTHONPATH={LENT_TO_CONDA.resolve()}", "python"]
        return [sys.executable, *(forked.OPTIONS if self.uses_fork_server else ())]

    @property
    def uses_fork_server(self) -> bool:
        is_off = self.snakemake.uses_conda or os.environ.get(forked.ADDRESS_VARIABLE) == "off"
        return self.resources.budget.is_local and not is_off
