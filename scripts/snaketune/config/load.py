"""From YAML files and `--config` to checked experiments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from snaketune.config.base import NAME_PATTERN, as_list
from snaketune.config.experiment import SWEEP_KEYS, Experiment
from snaketune.config.messages import did_you_mean, explain, is_like_a_setting
from snaketune.utils.errors import UserError

# Setting one of a pair unsets what an earlier file or a parent said of the other.
_ALTERNATIVES = {
    "train.epochs": ["steps"],
    "train.steps": ["epochs"],
    "train.warmup_share": ["warmup_steps"],
    "train.pseudo_labels.teacher": ["revision"],
    "model.pretrained": ["architecture", "config", "revision"],
    "model.architecture": ["pretrained", "revision", "config"],
}
_REPLACED_WHOLE = {"data.source", "data.always"}
_OPTIONAL_SECTIONS = ("tokenizer", "train", "evaluate", "slurm")


@dataclass(frozen=True)
class Study:
    experiments: dict[str, Experiment]
    """All of the config."""
    selected: dict[str, Experiment]
    """What `--config` asks for."""

    def widened(self) -> dict[str, Experiment]:
        """All of the config, with the sweep values that `--config` adds."""

        def widen(own: Experiment, asked: Experiment) -> Experiment:
            sweep = {key: list(dict.fromkeys([*getattr(own, key), *getattr(asked, key)])) for key in SWEEP_KEYS}
            return own.model_copy(update=sweep)

        return {name: widen(own, self.selected.get(name, own)) for name, own in self.experiments.items()}


def load_study(files: Sequence[Path], overrides: Mapping[str, Any]) -> Study:
    try:
        return _study(files, overrides)
    except RecursionError:
        raise UserError(
            f"{', '.join(map(str, files))}: brackets are nested too deeply, or an alias holds itself."
        ) from None


def _study(files: Sequence[Path], overrides: Mapping[str, Any]) -> Study:
    content: dict[str, Any] = {}
    for layer in (*map(read_yaml, files), _retyped(overrides)):
        content = _layered(content, _in_long_form(layer))
    for key in content.keys() - {"experiments", "experiment", *SWEEP_KEYS}:
        _refuse_if_meant_for_us(str(key))
    given = content.get("experiments")
    if not isinstance(given, dict) or not given:
        raise UserError("experiments: the config needs at least one, as `experiments: {name: {task: ...}}`.")
    _check_names(given)
    by_model = {name: _one_for_each_model(name, _inherit(name, given, ()), given) for name in given}
    resolved = {name: settings for each in by_model.values() for name, settings in each.items()}
    if len(resolved) < sum(map(len, by_model.values())):
        raise UserError("experiments: two lists of models give one name. Rename one of their experiments.")
    sweep = {key: _listed(content[key]) for key in SWEEP_KEYS if key in content}
    names = [str(name) for name in _listed(content.get("experiment", list(given)))]
    names = [each for name in names for each in by_model.get(name, [name])]
    for name in set(names) - resolved.keys():
        raise UserError(
            f"experiment: there is no {name}.{did_you_mean(name, resolved)} The config has {', '.join(resolved)}."
        )
    experiments = _validate(resolved)
    return Study(experiments, _validate({name: resolved[name] | sweep for name in names}))


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content = yaml.load(file.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}. Name a config with --configfile, or write one.") from error
    except yaml.YAMLError as error:
        for mark in filter(None, (getattr(error, name, None) for name in ("problem_mark", "context_mark"))):
            if mark.buffer and "://" in mark.buffer.splitlines()[min(mark.line, len(mark.buffer.splitlines()) - 1)]:
                # Its own message quotes the line, with any key in it.
                raise UserError(
                    f'{file} is not valid YAML in line {mark.line + 1}. Put an address in "quotes".'
                ) from None
        raise UserError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold keys and values, beginning with `experiments:`.")
    return content


def merged(earlier: dict[str, Any], later: dict[str, Any], section: str = "") -> dict[str, Any]:
    """Of one experiment's settings."""
    changed = [key for key, value in later.items() if value is not None and value != earlier.get(key)]
    unset = {other for key in changed for other in _ALTERNATIVES.get(section + key, [])}
    result = {key: value for key, value in earlier.items() if key not in unset}
    for key, value in later.items():
        is_merged = _are_sections(result.get(key), value) and section + key not in _REPLACED_WHOLE
        result[key] = merged(result[key], value, f"{section}{key}.") if is_merged else value
    return result


def _layered(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    old, new = earlier.get("experiments", {}), later.get("experiments", {})
    if not _are_sections(old, new):
        return earlier | later
    both = {name: merged(old[name], new[name]) for name in new if _are_sections(old.get(name), new[name])}
    return earlier | later | {"experiments": old | new | both}


def _are_sections(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


class _Loader(yaml.SafeLoader):
    """YAML 1.1 lets a repeated key win in silence, reads 010 as 8, the key `no` as false, and 1e-5 as text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_whole_number(self, node: Any) -> Any:
        return node.value if re.fullmatch(r"0\d+|.*:.*", node.value) else self.construct_yaml_int(node)

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        for left, right in zip(node.value, node.value[1:], strict=False):
            pair = f"{left.value},{right.value}"
            is_joined = right.start_mark.index == left.end_mark.index + 1
            if is_joined and re.fullmatch(r"\d{1,3},0\d\d", pair):
                problem = f"{pair} would be two numbers; write it without the comma"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=left.start_mark)
        return super().construct_sequence(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def _refuse_if_meant_for_us(key: str) -> None:
    """Any other key at the top is for the user's own rules."""
    if hint := did_you_mean(key, ["experiments", "experiment", *SWEEP_KEYS]):
        raise UserError(f"{key}: unknown key.{hint} If it is for a rule of your own, rename it.")
    if is_like_a_setting(key, Experiment):
        raise UserError(f"{key}: settings belong under experiments.<name>. If it is for a rule of your own, rename it.")


def _in_long_form(content: dict[str, Any]) -> dict[str, Any]:
    """Before files and parents are merged, so that a short form changes its one key and an empty section none."""
    experiments = content.get("experiments")
    for settings in filter(_are_sections, experiments.values()) if isinstance(experiments, dict) else ():
        if isinstance(settings.get("model"), str | list):
            settings["model"] = {"pretrained": settings["model"]}
        for section in _OPTIONAL_SECTIONS:
            if settings.get(section, {}) is None:
                del settings[section]
    return content


def _retyped(value: Any) -> Any:
    """Snakemake hands nested `--config` values over as text, "false" too."""
    if isinstance(value, Mapping):
        return {key: _retyped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_retyped(item) for item in value]
    if isinstance(value, Path):  # A module's config may be written in Python.
        return str(value)
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?|[tT]rue|[fF]alse|null", value):
        return yaml.load(value, _Loader)
    return value


def _listed(value: Any) -> list[Any]:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else as_list(value)


def _check_names(experiments: dict[str, Any]) -> None:
    folded: dict[str, str] = {}
    for name, settings in experiments.items():
        if not re.fullmatch(NAME_PATTERN, name):
            raise UserError(f"experiments.{name}: a name has only letters (a to z), digits, - and _.")
        if folded.setdefault(name.lower(), name) != name:
            raise UserError(f"experiments.{name}: on some disks it would share a folder with {folded[name.lower()]}.")
        if not isinstance(settings, dict):
            raise UserError(f"experiments.{name}: needs keys and values, at least task, data and model.")


def _inherit(name: str, given: dict[str, Any], heirs: tuple[str, ...]) -> dict[str, Any]:
    own = dict(given[name])
    if (parent := own.pop("extends", None)) is None:
        return own
    if str(parent) not in given:
        raise UserError(f"experiments.{name}.extends: there is no {parent}.{did_you_mean(str(parent), given)}")
    if str(parent) in (name, *heirs):
        raise UserError(f"experiments.{name}.extends: {' extends '.join([*heirs, name, str(parent)])} is a circle.")
    return merged(_inherit(str(parent), given, (*heirs, name)), own)


def _one_for_each_model(name: str, settings: dict[str, Any], given: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The first model of a list keeps the experiment's name, and so its results."""
    model = settings.get("model")
    if not isinstance(model, dict) or not isinstance(listed := model.get("pretrained"), list):
        return {name: settings}
    if not listed or not all(isinstance(each, str) for each in listed) or (model.get("revision") and listed[1:]):
        raise UserError(f"experiments.{name}.model: list names or folders in `pretrained`, without a `revision`.")
    experiments: dict[str, dict[str, Any]] = {}
    for pretrained in dict.fromkeys(listed):
        own = f"{name}-{re.sub('[^A-Za-z0-9_-]', '_', Path(pretrained).name)}" if experiments else name
        if experiments and own.lower() in map(str.lower, (*given, *experiments)):
            raise UserError(
                f"experiments.{name}.model: {pretrained} would be named {own}, which is taken. "
                f"Give it an experiment of its own, with `extends: {name}`."
            )
        experiments[own] = settings | {"model": model | {"pretrained": pretrained}}
    return experiments


def _validate(resolved: dict[str, dict[str, Any]]) -> dict[str, Experiment]:
    experiments, problems = {}, []
    for name, settings in resolved.items():
        try:
            experiments[name] = Experiment.model_validate(settings)
        except ValidationError as error:
            problems += explain(error, Experiment, f"experiments.{name}")
    if problems:
        raise UserError(re.sub(r"(https?://)(?:[^\s/]*@)?(\w[^\s/?'\"]*)[^\s'\"]*", r"\1\2/...", "\n".join(problems)))
    return experiments
