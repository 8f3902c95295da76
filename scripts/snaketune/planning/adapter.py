"""All that snaketune asks of Snakemake's internals, but for its log. It imports none of the paths, which it sets."""

import atexit
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

from snaketune import RESULTS_VARIABLE
from snaketune.workflow.rules import ONLY_RULES


def with_signature(function: Callable[..., Any]) -> Callable[..., Any]:
    """Snakemake asks for it several times for each job, and working it out anew is a seventh of planning."""
    from snakemake.common import overwrite_function_params

    signed: Any = wraps(function)(lambda *arguments, **named: function(*arguments, **named))
    overwrite_function_params(signed, inspect.signature(function).parameters)
    return signed


def for_rules(method: Callable[..., Any]) -> Any:
    return cached_property(lambda self: with_signature(method.__get__(self)))


class Snakemake:
    """Made while the Snakefile is read, since only then does the workflow tell which module that is."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self._workflow, modifier = workflow, workflow.modifier
        self.only_lists_rules = ONLY_RULES in config
        self.module_config = config if modifier.skip_configfile and not modifier.is_main_snakefile() else None
        self.renamed: Callable[[str], str] = modifier.modify_rulename
        """Gives a rule's name after `use rule * from ... as ...`."""
        prefixed = str(modifier.path_modifier.replace_prefix("results"))
        self._proxies = modifier.rule_proxies._rules
        self._earlier_proxies = dict(self._proxies)
        self.has_prefix = prefixed != "results"
        if self.has_prefix:
            os.environ[RESULTS_VARIABLE] = prefixed

    @property
    def identity(self) -> object:
        return self._workflow

    @property
    def config_files(self) -> list[Path]:
        """Those of `configfile:` directives, and then those of the command line."""
        given = list(map(Path, self._workflow.config_settings.configfiles))
        return [*(file for file in map(Path, self._workflow.configfiles) if file not in given), *given]

    @property
    def overrides(self) -> dict[str, Any]:
        return self._workflow.config_settings.config or {}

    @property
    def uses_conda(self) -> bool:
        return any(method.name == "CONDA" for method in self._workflow.deployment_settings.deployment_method)

    @property
    def is_cluster_job(self) -> bool:
        """This is the Snakemake that a node starts for one job."""
        return self._workflow.remote_exec

    @property
    def is_main_process(self) -> bool:
        return self._workflow.is_main_process

    @property
    def has_job_limit(self) -> bool:
        return bool(self._workflow.resource_settings.nodes)

    @property
    def is_local(self) -> bool:
        # A dry run does not say which executor it stands for, and the answer changes only the resources shown.
        is_scheduled = self.has_job_limit and (self._workflow.dryrun or not self._workflow.local_exec)
        return not (self.is_cluster_job or is_scheduled)

    @property
    def is_dry_run(self) -> bool:
        return self._workflow.dryrun

    @property
    def needs_commands(self) -> bool:
        """The jobs' commands will be run, or printed for the user to run."""
        return not self._workflow.dryrun or self._workflow.output_settings.printshellcmds

    @property
    def only_touches(self) -> bool:
        return self._workflow.touch

    @property
    def grouped_rules(self) -> set[str]:
        return set(self._workflow.group_settings.overwrite_groups if self._workflow.group_settings else ())

    @property
    def cores(self) -> int | None:
        return self._workflow.resource_settings.cores

    @property
    def gpus(self) -> Any:
        return self._workflow.global_resources.get("gpu").value

    @property
    def shows_job_blocks(self) -> bool:
        output = self._workflow.output_settings
        return output.dryrun or output.verbose or output.printshellcmds or self.is_cluster_job

    @property
    def shows_failed_logs(self) -> bool:
        return self._workflow.output_settings.show_failed_logs

    @property
    def is_quiet(self) -> bool:
        return any(about.name in ("ALL", "PROGRESS") for about in self._workflow.output_settings.quiet or ())

    def limit(self, resource: str, count: int) -> None:
        """Declares how much of a resource there is, as `--resources` does."""
        self._workflow.register_resource(resource, count)

    def start_again_with_cores(self, count: int) -> None:
        """Snakemake refuses to run without `--cores`, and a profile's would also limit a cluster's jobs."""
        is_command = "snakemake" in (Path(sys.argv[0]).name, Path(sys.argv[0]).parent.name)
        if is_command and not self._workflow.overwrite_workdir:  # After `--directory`, nothing says where it started.
            self._workflow.tear_down()
            atexit._run_exitfuncs()  # They remove its temporary folders.
            os.chdir(self._workflow.workdir_init)
            os.execv(sys.executable, [sys.executable, "-m", "snakemake", "--cores", str(count), *sys.argv[1:]])

    def rules(self) -> Iterator[tuple[str, str | None, list[Any], list[str]]]:
        """Yields each rule of the Snakefile: its name there, that in the workflow if it is used, inputs and outputs."""
        for name, proxy in self._proxies.items():
            if proxy is not self._earlier_proxies.get(name):
                is_used = any(rule is proxy.rule for rule in self._workflow.rules)
                yield name, proxy.rule.name if is_used else None, list(proxy.rule.input), list(map(str, proxy.output))

    def jobs_to_run(self) -> dict[int, list[str]]:
        """Gives each one's outputs, by its number."""
        dag = self._workflow.dag
        return {dag.jobid(job): list(map(str, job.output)) for job in dag.needrun_jobs()}

    def has_rule_for(self, path: str) -> bool:
        return any(rule.is_producer(path) for rule in self._workflow.rules)

    def default_resource(self, name: str, wildcards: Any, **context: Any) -> Any:
        default = self._workflow.resource_settings._parsed_default_resources.get(name)
        return default.evaluate(wildcards, **context).value

    @property
    def rules_with_set_resources(self) -> set[str]:
        settings = self._workflow.resource_settings
        return {*settings.overwrite_resources, *settings.overwrite_threads}

    @property
    def rules_with_set_gpus(self) -> list[str]:
        return [rule for rule, given in self._workflow.resource_settings.overwrite_resources.items() if "gpu" in given]

    @property
    def targets(self) -> list[str]:
        return [os.path.relpath(name) for name in self._workflow.dag_settings.targets]

    @property
    def forced(self) -> list[str]:
        """The rules and files that `-R`, `-f` or `-F` name; `*` is all."""
        asked = self._workflow.dag_settings
        if asked.forceall:
            return ["*"]
        return [*map(os.path.relpath, asked.forcerun), *(self.targets if asked.forcetargets else [])]


def is_target(name: str) -> bool:
    """Snakemake tells its targets only once the rules are declared, so this asks the command line."""
    if name not in (word.partition(":")[0] for word in sys.argv[1:]):
        return False
    from snakemake.cli import get_argument_parser

    given = get_argument_parser().parse_known_args(sys.argv[1:])[0]
    return name in (*given.targets, *(job.partition(":")[0] for job in given.target_jobs or ()))
