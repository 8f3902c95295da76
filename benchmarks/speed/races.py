"""The three kinds of comparison. Each returns rows of bench.csv."""

from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.speed import faster_whisper_peer, ours, trainer
from benchmarks.speed.trainer import Flags
from benchmarks.speed.turns import CONTEXT, Contender
from snaketune.config.experiment import Experiment

Row = dict[str, Any]

_ADAMW_RATES = (2e-3, 4e-3, 8e-3)
_MUON_RATE = 1e-2
_MUON_STEP_SHARES = (0.25, 0.375, 0.5, 0.75, 1)


@dataclass(frozen=True)
class Rules:
    rounds: int
    steps_a_turn: int
    warm_up: bool
    """Whether a first turn is left out. A CPU's first step is hardly slower, and the median passes over it."""
    compiled: Collection[str]
    """The cases in which the Trainer also tries `torch_compile`."""
    loaders: int
    """The tuned Trainer's loader processes. On a CPU they would only take cores from the model."""
    faster_whisper_types: Collection[str] = ()

    def ready(self, contender: Contender, compiles: bool = False) -> Contender:
        if self.warm_up or compiles:
            contender.take_turn()
            contender.turns.clear()
        return contender


def training(name: str, experiment: Experiment, rules: Rules) -> list[Row]:
    facts = _survey(name, _with(experiment, subsample_silence=False))

    def our(label: str, settings: Experiment) -> Contender:
        return rules.ready(Contender(label, rules.steps_a_turn, ours.train, name, settings))

    def their(flags: Flags) -> Contender:
        arguments = (name, experiment, facts["precision"], flags)
        return rules.ready(Contender(str(flags), rules.steps_a_turn, trainer.train, *arguments), flags.compile)

    sides = {name: our("snaketune", experiment)}
    if experiment.task == "speech_seq2seq":
        sides[f"{name}_unpacked"] = our("snaketune, unpacked", _with(experiment, subsample_silence=False))
    candidates = [Flags("group_by_length", accumulation=4)]
    if experiment.task in ("masked_lm", "speech_ctc"):  # In the others, all inputs are of one length, or nearly.
        candidates += [Flags("group_by_length"), Flags("batch_rebalance", accumulation=4)]
    if name in rules.compiled:
        candidates += [replace(flags, compile=True) for flags in (*candidates, Flags())]
    if rules.loaders:
        candidates = [replace(flags, loaders=rules.loaders) for flags in (*candidates, Flags())]
    return _race(sides, their(Flags()), map(their, candidates), rules, facts)


def scoring(name: str, experiment: Experiment, rules: Rules) -> list[Row]:
    facts = _survey(name, experiment) | {"flops_an_example": None, "precision": "fp32"}

    def their(label: str, batch_size: int, tuned: bool) -> Contender:
        arguments = (name, experiment, batch_size, tuned)
        return rules.ready(Contender(f"{label}, batch {batch_size}", 1, trainer.transcribe, *arguments))

    sides = {f"{name}_scoring": rules.ready(Contender("snaketune", 1, ours.transcribe, name, experiment))}
    tuned = (their("sorted, no labels", batch_size, True) for batch_size in (8, 32))
    peers = {
        f"faster-whisper {kind}": rules.ready(
            Contender(kind, 1, faster_whisper_peer.transcribe, name, experiment, kind)
        )
        for kind in rules.faster_whisper_types
    }
    return _race(sides, their("with labels", 8, False), tuned, rules, facts, peers)


def time_to_perplexity(name: str, experiment: Experiment, rules: Rules) -> list[Row]:
    """The Trainer's AdamW at the best of several rates, against the shortest Muon run that does as well."""
    facts, steps = _survey(name, experiment), experiment.train.steps

    def whole_run(label: str, run: Any, settings: Experiment, *more: Any) -> Contender:
        contender = Contender(label, settings.train.steps, run, name, settings, *more, True)
        print(f"  perplexity {contender.take_turn().perplexity:.3f}", flush=True)
        contender.retire()
        return contender

    adamw = [
        whole_run(
            f"AdamW {rate}, {steps} steps",
            trainer.train,
            _with(experiment, learning_rate=rate),
            facts["precision"],
            Flags(),
        )
        for rate in _ADAMW_RATES
    ]
    best = min(adamw, key=lambda contender: contender.turns[0].perplexity)
    if best in (adamw[0], adamw[-1]):
        print("  AdamW's best rate is at the edge of those tried, so a better one may lie beyond.", flush=True)
    [theirs] = best.turns
    for share in _MUON_STEP_SHARES:
        settings = _with(experiment, optimizer="muon", learning_rate=_MUON_RATE, steps=round(share * steps))
        muon = whole_run(f"Muon {_MUON_RATE}, {settings.train.steps} steps", ours.train, settings)
        if reached := muon.turns[0].perplexity <= theirs.perplexity:
            break
    [our] = muon.turns
    return [
        _row(name, "tuned", muon, best, facts)
        | {"ratio": round(theirs.seconds / our.seconds, 2) if reached else None}
        | {"worst_round": None, "best_round": None}
        | {"perplexity": round(our.perplexity, 3), "baseline_perplexity": round(theirs.perplexity, 3)}
    ]


def _race(
    sides: dict[str, Contender],
    stock: Contender,
    candidates: Iterator[Contender],
    rules: Rules,
    facts: Row,
    peers: dict[str, Contender] | None = None,
) -> list[Row]:
    """Memory would not hold all candidates, and one turn cannot tell close ones apart, so the fastest two go on."""
    others = {"stock": stock} | (peers or {})
    for contender in (*sides.values(), *others.values()):
        contender.take_turn()
    finalists: list[Contender] = []
    for candidate in candidates:
        candidate.take_turn()
        finalists = sorted([*finalists, candidate], key=lambda contender: -contender.rate)
        if len(finalists) > 2:
            finalists.pop().retire()
    for _ in range(rules.rounds - 1):
        for contender in (*sides.values(), *others.values(), *finalists):
            contender.take_turn()
    for contender in (*sides.values(), *others.values(), *finalists):
        contender.retire()
    baselines = others | {"tuned": max(stock, *finalists, key=lambda contender: contender.rate)}
    return [
        _row(case, versus, our, baseline, facts)
        for case, our in sides.items()
        for versus, baseline in baselines.items()
    ]


def _row(case: str, versus: str, our: Contender, baseline: Contender, facts: Row) -> Row:
    row = {"case": case, "versus": versus, "ratio": round(our.rate / baseline.rate, 2)}
    by_round = [mine / theirs for mine, theirs in zip(our.rates, baseline.rates, strict=True)]
    row |= {"worst_round": round(min(by_round), 2), "best_round": round(max(by_round), 2)}
    for prefix, side in (("", our), ("baseline_", baseline)):
        padded = sum(turn.padded_positions for turn in side.turns)
        real = sum(turn.real_positions for turn in side.turns)
        flops = None if case == "whisper" and side is our else facts["flops_an_example"]  # Packing does less work.
        figures = {
            "settings": side.label,
            "examples_per_second": round(side.rate, 2),
            "peak_mb": side.turns[-1].peak_bytes >> 20,
            "padding_share": round(1 - real / padded, 3) if padded else None,
            "matmul_share": round(side.rate * flops / facts["matmul_flops"], 3) if flops else None,
        }
        row |= {prefix + name: value for name, value in figures.items()}
    machine = {"precision": facts["precision"], "device": facts["device"]}
    return row | machine | {"matmul_gflops": round(facts["matmul_flops"] / 1e9)}


def _survey(name: str, experiment: Experiment) -> Row:
    with ProcessPoolExecutor(1, CONTEXT) as process:
        return process.submit(ours.survey, name, experiment).result()


def _with(experiment: Experiment, **train: Any) -> Experiment:
    return experiment.model_copy(update={"train": experiment.train.model_copy(update=train)})
