"""From the config to what the rules need: which jobs there are, which have to run, and their commands."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snaketune import RESULTS_VARIABLE, SNAKEFILE
from snaketune.config.experiment import Experiment
from snaketune.launch import forked
from snaketune.planning import triggers
from snaketune.planning.adapter import Snakemake, for_rules, with_signature
from snaketune.planning.resources import Resources
from snaketune.planning.rule_names import RuleNames
from snaketune.planning.study import checked_study, files_read_by, require_files
from snaketune.utils.digests import digest_json
from snaketune.utils.errors import UserError, refusing_plainly
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import BASELINE, Job
from snaketune.workflow.model_cache import has_dropped_weights
from snaketune.workflow.paths import LENT_TO_CONDA, PLANS, POINT_PATTERN, RESULTS, ExperimentPaths, within_results
from snaketune.workflow.records import RunPlan
from snaketune.workflow.results import read_experiment
from snaketune.workflow.rules import Rule, declare, declared_rules

PLAN_VARIABLE = "SNAKETUNE_PLAN"
"""Tells the Snakemake of a cluster job the run's plan, since the config may have been edited while the job queued."""


class Plan:
    def __init__(self, snakemake: Snakemake) -> None:
        self.snakemake = snakemake
        self.results = Path("results") if snakemake.has_prefix else RESULTS
        """As the rules have to name it: Snakemake adds a module's prefix to their paths."""
        self.rule_names = RuleNames(snakemake)
        self.experiments, self.selected = ({}, {}) if snakemake.only_lists_rules else self._read_config()
        self.graph, self.must_run = Graph(self.experiments, self.selected), cache(self._must_run)
        self.resources = Resources(snakemake, self.graph, self.must_run, self.rule_names)
        self._by_receipt: dict[str, Job] = {}

    def take_rules(self, snakemake: Snakemake) -> None:
        """Takes the graph's edges from the rules, once the Snakefile has declared them."""
        for name, used_as, inputs, outputs in snakemake.rules():
            declared = name.removesuffix("_each")
            if used_as:
                self.rule_names.declared[used_as] = declared
            *files, receipt = list(map(within_results, outputs)) or [""]
            if "work/" in receipt:
                edges = [getattr(each, "of_job", None) if callable(each) else within_results(each) for each in inputs]
                declare([Rule(declared, list(filter(None, edges)), files, receipt)])

    def require_same_module(self, other: Snakemake) -> None:
        results = Path(os.environ.get(RESULTS_VARIABLE, "results"))
        if (other.module_config, other.has_prefix, results) != (
            self.snakemake.module_config,
            self.snakemake.has_prefix,
            RESULTS,
        ):
            raise UserError("A workflow can hold snaketune once. Put all experiments into the config of one module.")

    def _read_config(self) -> tuple[dict[str, Experiment], dict[str, Experiment]]:
        if plan := self._inherited_plan:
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

    @cached_property
    def _inherited_plan(self) -> RunPlan | None:
        return RunPlan.read(self._inherited) if self._inherited else None

    # What the run is asked for

    def each_experiment(self, path: Callable[[ExperimentPaths], Path]) -> list[str]:
        return triggers.as_inputs(path(ExperimentPaths(name)) for name in self.selected)

    def every_job_of(self, rule: str) -> list[str]:
        """Gives the receipts of the jobs of this rule that the default target needs."""
        needed = self.graph.upstream(*(self.graph.job("log_experiment", name) for name in self.selected))
        return triggers.as_inputs(job.receipt for job in needed if job.rule.name == rule)

    def nothing_for(self, rule: str, reason: str) -> list[str]:
        print(f"This config has nothing for the rule {rule}: {reason}.", file=sys.stderr, flush=True)
        return []

    @for_rules
    def writer_of(self, wildcards: Any) -> list[str]:
        """Gives the receipt of the job that writes a file besides its declared outputs."""
        graph, file = self.graph, RESULTS / wildcards.experiment / wildcards.file
        if folder := re.match(rf"({BASELINE}|{POINT_PATTERN})/", wildcards.file):
            return triggers.as_inputs([graph.job("evaluate", wildcards.experiment, folder[1]).receipt])
        writers = map(graph.job, ("summary", "report"))
        return triggers.as_inputs(each.receipt for each in writers if file in each.step.extras(each))

    def exports(self) -> list[str]:
        whispers = {name: each for name, each in self.selected.items() if self._may_be_whisper(name)}
        tuned = [ExperimentPaths(name).point(point).export for name, each in whispers.items() for point in each.points]
        untouched = [ExperimentPaths(name).baseline.export for name in whispers if self._exports_untouched(name)]
        return triggers.as_inputs([*tuned, *untouched])

    def _may_be_whisper(self, name: str) -> bool:
        """The family of a speech model is known once its tokenizer has been prepared."""
        if self.selected[name].task != "speech_seq2seq":
            return False
        from snaketune.tasks.speech.seq2seq.prepare import is_whisper

        tokenizer = self.graph.job("train_tokenizer", name)
        return not self.graph.is_current(tokenizer) or is_whisper(tokenizer.paths.tokenizer)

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
        if plan := self._inherited_plan:
            return plan.forced
        declared, graph = self.rule_names.declared, self.graph
        targets = {declared.get(target, target) for target in self.snakemake.targets}
        targets |= set(map(str, self.exports())) if "export" in targets else set()
        models = [Path(target).with_name("model") for target in targets if Path(target).name in ("model", "export")]
        parents = filter(None, map(graph.parent, graph.selected_and_parents))
        models += [parent.folder.published.model for parent in parents]
        named = [declared.get(name, name) for name in self.snakemake.forced]
        return [*named, *sorted(str(model) for model in models if has_dropped_weights(model))]

    # Which jobs run

    def input_function(self, of_job: Callable[[Job], list[Job]]) -> Callable[[Any], list[str]]:
        """Lets a rule name inputs that follow from the config. `of_job` gives the jobs whose receipts they are."""

        def receipts(wildcards: Any) -> list[str]:
            return triggers.as_inputs(job.receipt for job in of_job(self._job("", wildcards)))

        signed: Any = with_signature(receipts)
        signed.of_job = of_job
        return signed

    def if_outdated(self, stage: str) -> Callable[[Any], list[str]]:
        """Gives the input that tells Snakemake whether a job has to run, and the files that the user's rules make."""

        def trigger(wildcards: Any) -> list[str]:
            job = self._job(stage, wildcards)
            self._by_receipt[str(job.receipt)] = job
            with refusing_plainly():
                made = sorted(self._made_by_other_rules.intersection(files_read_by(job)))
                must_run = not self.snakemake.is_cluster_job and self.must_run(job)
            if self.snakemake.is_main_process and not made:  # What the user's rule makes has a real time.
                triggers.backdate(job.receipt)
            return [*triggers.as_inputs(made), triggers.trigger(must_run)]

        return with_signature(trigger)

    @cached_property
    def _made_by_other_rules(self) -> set[str]:
        """What is checked here is not known while the Snakefile is read: the options, and the user's later rules."""
        self._refuse_unsafe_options()
        graph = self.graph
        downloads = [graph.job("download", name, part=part) for name in self.selected for part in ("corpus", "model")]
        made = {file for each in downloads for file in files_read_by(each) if self.snakemake.has_rule_for(file)}
        if not self.snakemake.is_cluster_job:
            require_files(graph, to_be_made=made)
        return made

    def _refuse_unsafe_options(self) -> None:
        if self.snakemake.only_touches:
            raise UserError("--touch cannot mark results as current, since no file time decides that.")
        if self.snakemake.grouped_rules & self.rule_names.declared.keys():
            # Snakemake does not say when a job within a group starts.
            raise UserError("--groups could cost files that you keep among the results. Leave it out.")

    def _must_run(self, job: Job) -> bool:
        if not self.graph.receipt(job) or any(map(self.must_run, job.inputs)) or self._is_forced(job):
            return True
        return not (self.graph.is_current(job) and job.step.still_holds(job))

    def _is_forced(self, job: Job) -> bool:
        return bool(self.forced) and not {"*", job.rule.name, *map(str, job.outputs)}.isdisjoint(self.forced)

    @property
    def outdated(self) -> list[Job]:
        """Those in the DAG that had to run, also where `--until` has then cut them off."""
        return list(filter(self.must_run, self._by_receipt.values()))

    def _job(self, stage: str, wildcards: Any) -> Job:
        at = dict(wildcards.items())
        folder = BASELINE if (stage, True) in declared_rules() else ""
        if "seed" in at:
            folder = "size_{dataset_size}/percent_{percent_sample}/seed_{seed}".format(**at)
        return self.graph.job(stage, at.get("experiment", ""), folder, at.get("part", ""))

    def jobs_to_run(self) -> dict[int, Job]:
        """Gives them by Snakemake's numbers, once it has built the DAG."""
        planned = self.snakemake.jobs_to_run().items()
        return {number: job for number, outputs in planned for job in map(self._by_receipt.get, outputs) if job}

    # Their commands

    @for_rules
    def command(self, wildcards: Any, output: Any, threads: int, resources: Any) -> str:
        """Snakemake takes no note of a param that follows from `output`, so another plan or Python reruns nothing."""
        job = self._by_receipt[str(output.receipt)]
        fork = forked.OPTIONS if job.step.is_forked and self.uses_fork_server else ()
        command = [*self._python, *fork, "-m", forked.STEPS, job.stage, str(self.file)]
        if job.step.runs_model:
            gpus = resources.gpu if isinstance(resources.gpu, int) else 0  # A dry run may leave it open.
            command += ["--runtime", self.resources.runtime(job, gpus, threads).model_dump_json(exclude_defaults=True)]
        return shlex.join(command + ["--forced"] * self._is_forced(job))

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
        return [sys.executable]

    @property
    def uses_fork_server(self) -> bool:
        is_off = self.snakemake.uses_conda or os.environ.get(forked.ADDRESS_VARIABLE) == "off"
        return self.resources.budget.is_local and not is_off
