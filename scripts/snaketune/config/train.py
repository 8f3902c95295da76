"""The `train` and `evaluate` sections."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from snaketune.config.base import (
    ANSWERING,
    GENERATING,
    LANGUAGE_MODELS,
    SPEECH,
    Count,
    Name,
    Positive,
    Settings,
    Share,
    Whole,
    as_list,
    only_for,
)
from snaketune.config.language_model import LanguageModelSettings
from snaketune.config.metrics import checked_metrics

Precision = Literal["auto", "fp32", "bf16", "fp16"]
_STORED_NAMES = {"subsample_silence": "pack"}
"""Keys of `train` that have been renamed. run.json, MLflow and the cache's keys keep the first name."""


def with_stored_names(train: dict[str, Any]) -> dict[str, Any]:
    return {_STORED_NAMES.get(key, key): value for key, value in train.items()}


def with_current_names(stored: dict[str, Any]) -> dict[str, Any]:
    current = {old: new for new, old in _STORED_NAMES.items()}
    return {current.get(key, key): value for key, value in stored.items()}


def _auto_or_number(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("must be auto, or a number above 0") from None


def _auto_or_switch(value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError("must be auto, true or false")
    return value


class LoraSettings(Settings):
    rank: Count = 16
    """Rank of the adapters."""
    alpha: Positive = 32
    """Adapters are scaled by alpha / rank."""
    modules: list[str] | None = None
    """Names of the layers to adapt. Default: every linear layer of the transformer blocks."""


class PseudoLabelSettings(Settings):
    teacher: Annotated[str, Field(min_length=1)]
    """The Hub name or folder of a model that does the task, or `self`: each point's own model."""
    revision: str | None = None
    """The teacher's Hub branch, tag or commit."""
    keep: Annotated[Share, Field(gt=0)] = 0.8
    """Share of the plausible labels that is trained on: the most confident, and for a classifier of each class."""

    @property
    def is_self(self) -> bool:
        return self.teacher == "self"


class TrainConfig(Settings):
    """The part of `train` that shapes the weights: a change here retrains."""

    epochs: Annotated[Positive | Literal["auto"] | None, WrapValidator(_auto_or_number)] = None
    """Passes over the sample, or `auto`: [until validation stops improving](methods.md#tuning), then a short decay."""
    max_epochs: Positive = 200
    """With `epochs: auto`: the decay starts here at the latest, and a point that still gains is undertrained."""
    steps: Count | None = None
    """Instead of `epochs`: the same number of steps at every point."""
    batch_size: Count
    """Examples a step, in total over all GPUs."""
    learning_rate: Annotated[Positive | Literal["auto"], WrapValidator(_auto_or_number)] = "auto"
    """The peak rate, or `auto`: [found at each point](methods.md#the-rate) by short trainings on some of its rows."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon updates the matrices of the blocks, and AdamW the rest, at one learning rate."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the rate falls after the warm-up."""
    warmup_share: Share = 0.1
    """Share of the steps over which the rate rises. With `epochs: auto`: [of an epoch](methods.md#the-length)."""
    warmup_steps: Whole | None = None
    """Instead of `warmup_share`: a number of steps."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """Not applied to biases and norms."""
    max_grad_norm: Positive | None = 1.0
    """Gradients are clipped to this norm; `null` turns clipping off."""
    dropout: Annotated[Share, Field(lt=1)] | None = None
    """Every dropout of the model; 0 also turns off LayerDrop and SpecAugment. Default: the model's own."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it, else fp16 on CUDA, else fp32. Trained weights stay in fp32."""
    eval_steps: Count | None = None
    """Steps between validations. Default: a quarter of the run, or a tenth from 1,000 steps on; see `epochs: auto`."""
    patience: Count | None = None
    """Stop after this many validations without a new best. With `epochs: auto` the default is 4."""
    lora: LoraSettings | None = None
    """Train low-rank adapters (`{}` for the defaults). [What is saved](operating.md#lora) depends on the model."""
    pseudo_labels: Annotated[PseudoLabelSettings | None, only_for(*SPEECH, "text_classification")] = None
    """Also train on `data.unlabelled`, [model-labelled](guide.md#model-labelled-rows), as in `{teacher: self}`."""
    mask_share: Annotated[Share, Field(gt=0), only_for("masked_lm")] = 0.15
    """Share of tokens masked in training. Scoring always masks 15%."""
    freeze: Annotated[Literal["nothing", "features", "encoder"], only_for(*SPEECH)] = "nothing"
    """What is not trained: the convolutions over the audio, or the whole encoder."""
    adapter_only: Annotated[bool | None, only_for("speech_ctc")] = None
    """Train only the language adapter and the head of [MMS](speech.md#models). Default: if a language's is loaded."""
    spec_augment: Annotated[bool | None, only_for(*SPEECH)] = None
    """Mask stretches of the features. Default: as the checkpoint says."""
    speed_perturbation: Annotated[bool, only_for(*SPEECH)] = False
    """Play each clip at 0.9, 1 or 1.1 times its speed."""
    timestamps: Annotated[Literal["auto"] | bool, only_for("speech_seq2seq")] = False
    """Whisper also learns windows of clips with times: with `auto`, if they are segments."""
    subsample_silence: Annotated[bool, only_for("speech_seq2seq")] = False
    """Let a weighted sample of the silence in Whisper's window stand for all of it: faster, not exact."""

    @property
    def peak_rate(self) -> float:
        assert self.learning_rate != "auto", "the search gives each training a number"
        return self.learning_rate

    @model_validator(mode="after")
    def _consistent(self) -> "TrainConfig":
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either `epochs` or `steps`")
        if self.adapter_only and (self.lora or self.freeze != "features"):
            raise ValueError("adapter_only says what is trained: leave out `lora` and `freeze`")
        return self


class PerformanceSettings(Settings):
    """The part of `train` that changes speed, memory and safety: a change here retrains nothing."""

    micro_batch_size: Count | None = None
    """Most examples in one forward pass. Default: as many as the memory holds."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass: less memory, more time."""
    compile: Annotated[Literal["auto"] | bool, BeforeValidator(_auto_or_switch)] = "auto"
    """Run the model's blocks through `torch.compile`. `auto` tries it in a long run on a GPU, and keeps the faster."""
    shard: Annotated[Literal["auto"] | bool, BeforeValidator(_auto_or_switch)] = "auto"
    """Divide weights, gradients and optimizer state among the GPUs. `auto` does if one GPU cannot hold them."""
    save_steps: Count | None = None
    """Write a checkpoint every so many steps."""
    save_minutes: Positive = 10
    """Write a checkpoint when the last one is this old."""
    keep_checkpoints: Count = 2
    """How many checkpoints are kept."""


class TrainSettings(PerformanceSettings, TrainConfig):
    pass


class Decoding(Settings):
    """The part of `evaluate` for which the model has to run again."""

    precision: Precision = "fp32"
    """Precision of the test scores. On a GPU, `fp32` takes TF32 [if the score holds](operating.md#precision)."""
    beams: Annotated[Count, only_for("speech_seq2seq")] = 1
    """Beams of the search; 1 is greedy."""
    stride: Annotated[Count | None, only_for("causal_lm")] = None
    """Move the window by this many tokens, so that each is scored with more context."""
    exact_match: Annotated[bool, only_for(*GENERATING)] = False
    """Generate each test answer, and score the share that equals the reference. Default: on for text_seq2seq."""
    answer_tokens: Annotated[Count | None, only_for(*GENERATING)] = None
    """An answer may be this long, or twice its reference plus 16 if that is more. Default: 256 with `metrics` or
    text_seq2seq."""
    prompts: Annotated[list[str], only_for(*LANGUAGE_MODELS, "text_seq2seq")] = []
    """Texts to continue or answer, or with a `<mask>` to fill, at each validation and in the report."""


class EvaluateSettings(Decoding):
    normalizer: Annotated[Literal["basic", "whisper_english"], only_for(*SPEECH)] = "basic"
    """What is applied to references and hypotheses before errors are counted. Validation always uses `basic`."""
    replacements: Annotated[dict[str, str], only_for(*SPEECH)] = {}
    """Spellings to replace on both sides before the normalizer, such as `{"ß": "ss", " ok ": "okay"}`."""
    language_model: Annotated[LanguageModelSettings | None, only_for("speech_ctc")] = None
    """Decode with an [n-gram model](speech.md#a-language-model-for-ctc), such as `{text: news.txt}`."""
    metrics: Annotated[dict[Name, str], AfterValidator(checked_metrics), only_for(*ANSWERING)] = {}
    """[Further scores](guide.md#your-own-metric) of the answers, such as `{fields: mine.py:score, chrf: chrf}`."""
    by: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list), only_for(*ANSWERING)] = []
    """Columns of the corpus, such as `[accent, gender]`: the report gives each group's score."""
    external: Annotated[dict[Name, str], only_for(*ANSWERING)] = {}
    """Other systems' answers to the test rows, such as `{vendor: vendor.csv}`, with `id` and `hypothesis`."""
