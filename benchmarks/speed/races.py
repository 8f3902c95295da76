"""Races of training steps and of scoring. Each gives rows of bench.csv."""

from collections.abc import Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.speed import faster_whisper_peer, ours, trainer
from benchmarks.speed.trainer import Flags
from benchmarks.speed.turns import CONTEXT, Contender
from snaketune.config.experiment import Experiment

Row = dict[str, Any]


@dataclass(frozen=True)
class Rules:
    rounds: int
    on_cuda: bool
    compiled: Collection[str]
    """The cases in which both sides also try `torch.compile`."""
    faster_whisper_types: Collection[str] = ()

    @property
    def steps_a_turn(self) -> int:
        return 40 if self.on_cuda else 1

    def ready(self, contender: Contender, compiles: bool = False) -> Contender:
        """A CPU's first step is hardly slower. On a GPU all warm up at once, since compiling takes the host's time."""
        return contender.warm_up(3 if self.on_cuda else int(compiles))


@dataclass(frozen=True)
class Race:
    sides: dict[str, Contender]
    stock: Contender
    candidates: Iterable[Contender]
    """Settings of the Trainer, of which the fastest counts as tuned."""
    facts: Row
    peers: dict[str, Contender] = field(default_factory=dict)

    def wait_until_ready(self) -> None:
        started = self.candidates if isinstance(self.candidates, list) else []
        for contender in (*self.sides.values(), self.stock, *self.peers.values(), *started):
            contender.is_ready()

    def run(self, rounds: int) -> list[Row]:
        """Memory may not hold all candidates, and one turn cannot tell close ones apart, so the fastest two go on."""
        self.wait_until_ready()
        for _ in range(rounds):  # It takes the most memory by far, so it makes room before the others start.
            self.stock.take_turn()
        self.stock.retire()
        entrants = [*self.sides.values(), *self.peers.values()]
        for contender in entrants:
            contender.take_turn()
        finalists: list[Contender] = []
        for candidate in self.candidates:
            if not candidate.is_ready():
                print(f"  {candidate.label}: failed", flush=True)
                continue
            candidate.take_turn()
            finalists = sorted([*finalists, candidate], key=lambda contender: -contender.rate)
            if len(finalists) > 2:
                finalists.pop().retire()
        for _ in range(rounds - 1):
            for contender in (*entrants, *finalists):
                contender.take_turn()
        for contender in (*entrants, *finalists):
            contender.retire()
        tuned = max([self.stock, *finalists], key=lambda contender: contender.rate)
        baselines = {"stock": self.stock, **self.peers, "tuned": tuned}
        return [
            _row(case, versus, our, baseline, self.facts)
            for case, our in self.sides.items()
            for versus, baseline in baselines.items()
        ]


def training(name: str, experiment: Experiment, rules: Rules) -> Race:
    facts = survey(name, with_train(experiment, subsample_silence=False, compile=False))

    def our(label: str, **train: Any) -> Contender:
        settings = with_train(experiment, **{"compile": False} | train)
        return rules.ready(Contender(label, rules.steps_a_turn, ours.train, name, settings), settings.train.compile)

    def their(flags: Flags) -> Contender:
        arguments = (name, experiment, facts["precision"], flags)
        return rules.ready(Contender(str(flags), rules.steps_a_turn, trainer.train, *arguments), bool(flags.compile))

    sides = {name: our("snaketune")}
    if experiment.task == "speech_seq2seq":
        sides[f"{name}_exact"] = our("snaketune, exact", subsample_silence=False)
    if name in rules.compiled:
        sides[f"{name}_compiled"] = our("snaketune, compiled", compile=True)
    candidates = map(their, _tuned_flags(experiment, rules.on_cuda, name in rules.compiled))
    return Race(sides, their(Flags()), list(candidates) if rules.on_cuda else candidates, facts)


def _tuned_flags(experiment: Experiment, on_cuda: bool, compiles: bool) -> list[Flags]:
    varies = experiment.task in ("masked_lm", "speech_ctc")  # In the others, all inputs are of one length, or nearly.
    if not on_cuda:  # Loaders would only take cores from the model.
        flags = [Flags("group_by_length", accumulation=4)]
        flags += [Flags("group_by_length"), Flags("batch_rebalance", accumulation=4)] * varies
        return flags + [replace(each, compile="default") for each in (*flags, Flags())] * compiles
    plain = Flags("group_by_length" if varies else "random", loaders=4)
    modes = ["default"] if varies else ["default", "reduce-overhead"]
    return [plain, *(replace(plain, compile=mode) for mode in modes * compiles)]


def scoring(name: str, experiment: Experiment, rules: Rules) -> Race:
    facts = survey(name, with_train(experiment, compile=False)) | {"flops_an_example": None, "precision": "fp32"}

    def their(label: str, batch_size: int, tuned: bool) -> Contender:
        arguments = (name, experiment, batch_size, tuned)
        return Contender(f"{label}, batch {batch_size}", 1, trainer.transcribe, *arguments).warm_up(rules.on_cuda)

    sides = {f"{name}_scoring": Contender("snaketune", 1, ours.transcribe, name, experiment).warm_up(rules.on_cuda)}
    tuned = [their("sorted, no labels", size, True) for size in ((64, 256) if rules.on_cuda else (8, 32))]
    peers = {
        f"faster-whisper {kind}": rules.ready(
            Contender(kind, 1, faster_whisper_peer.transcribe, name, experiment, kind)
        )
        for kind in rules.faster_whisper_types
    }
    return Race(sides, their("with labels", 8, False), tuned, facts, peers)


def _row(case: str, versus: str, our: Contender, baseline: Contender, facts: Row) -> Row:
    row = {"case": case, "versus": versus, "ratio": round(our.rate / baseline.rate, 2)}
    by_round = [mine / theirs for mine, theirs in zip(our.rates, baseline.rates, strict=True)]
    row |= {"worst_round": round(min(by_round), 2), "best_round": round(max(by_round), 2)}
    for prefix, side in (("", our), ("baseline_", baseline)):
        padded = sum(turn.padded_positions for turn in side.turns)
        real = sum(turn.real_positions for turn in side.turns)
        does_less = side is our and case in ("whisper", "whisper_compiled")  # It subsamples the silence.
        flops = None if does_less else facts["flops_an_example"]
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


def survey(name: str, experiment: Experiment) -> Row:
    with ProcessPoolExecutor(1, CONTEXT) as process:
        return process.submit(ours.survey, name, experiment).result()


def with_train(experiment: Experiment, **train: Any) -> Experiment:
    return experiment.model_copy(update={"train": experiment.train.model_copy(update=train)})
