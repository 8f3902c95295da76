"""CTC loss and greedy decoding, such that no clip hears its neighbours' padding."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCTC, Wav2Vec2CTCTokenizer

from snaketune.config.train import Decoding, TrainConfig
from snaketune.evaluation.ngram.frames import frame_columns
from snaketune.store.rows import IGNORED_LABEL, SAMPLE_RATE
from snaketune.tasks.base import HeadlessError, ModelSpec, block_activations
from snaketune.tasks.examples import Batch
from snaketune.tasks.inputs import Inputs, padded, tensors, to_device
from snaketune.tasks.speech.ctc.checkpoint import checkpoint_tokenizer, has_adapter, is_marker
from snaketune.tasks.speech.ctc.front_ends import FilterBanks, Waveform
from snaketune.tasks.speech.ctc.prepare import FILTER_BANK_MODEL, CtcMetadata
from snaketune.tasks.speech.model import SpeechTask, transcript_records, waveforms, with_confidence
from snaketune.tasks.speech.transcriber import CTC_WINDOW, SHORTEST_CTC_INPUT, CtcTranscriber
from snaketune.utils.errors import UserError


class CtcRecognizer(SpeechTask):
    loads_as_stored = False
    _keeps_frames = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.metadata = CtcMetadata.read(spec.tokenizer)
        self.load()

    def load(self) -> None:
        spec = self.spec
        assert spec.weights, "the settings allow no new weights for speech"
        tokenizer = checkpoint_tokenizer(spec.weights, self.metadata.adapter, self.metadata.blank)
        if tokenizer is None and not spec.train:
            raise HeadlessError("the checkpoint has no CTC vocabulary")
        config = self.stored_config()
        config.vocab_size = config.vocab_size or 1  # Some checkpoints without a head leave it out.
        self.choose_spec_augment(config)
        self.build(AutoModelForCTC, config)
        if has_adapter(spec.weights, self.metadata.adapter):  # Trained weights hold it already.
            self.model.load_adapter(self.metadata.adapter)
        front_end = FilterBanks if config.model_type == FILTER_BANK_MODEL else Waveform
        self.front_end = front_end(self.model, spec.weights)
        if any(name.endswith("masked_spec_embed") for name in self.missing_weights):
            torch.nn.init.uniform_(self.model.base_model.masked_spec_embed)  # Loading leaves it uninitialised.
        if spec.train:
            if self.metadata.cleaning.vocabulary == "data":
                has_head = tokenizer is not None and "lm_head.weight" not in self.missing_weights
                old, tokenizer = tokenizer, Wav2Vec2CTCTokenizer.from_pretrained(spec.tokenizer)
                self._replace_head(tokenizer, old if has_head else None)
            self.model.config.pad_token_id = tokenizer.pad_token_id
            self._freeze(spec.train)
        self.processor = self.front_end.processor_class(self.front_end.extractor, tokenizer)

    @property
    def head(self) -> torch.nn.Module:
        return self.model.lm_head

    def new_parameters(self) -> list[torch.nn.Parameter]:
        return [*super().new_parameters(), *self.head.parameters()]

    def can_train_on(self, samples: int, labels: NDArray) -> bool:
        return self.metadata.can_align(samples, labels.tolist())

    def positions(self, batch: Batch, training: bool) -> NDArray:
        return self.metadata.frames(np.maximum(batch.length, SHORTEST_CTC_INPUT))

    def activation_values(self, length: int) -> int:
        config, train = self.model.config, self.spec.train
        shape = (config.hidden_size, config.num_hidden_layers, config.num_attention_heads)
        is_frozen = not train or train.freeze != "nothing"
        return self.front_end.activation_values(length, lambda frames: block_activations(frames, *shape), is_frozen)

    def blocks(self) -> list[torch.nn.Module]:
        return list(self.model.base_model.encoder.layers)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        waves = [np.pad(wave, (0, max(0, SHORTEST_CTC_INPUT - len(wave)))) for wave in waveforms(batch)]
        samples, frames = np.array([len(wave) for wave in waves]), self.positions(batch, training)
        longest, heard = self.padded_length(samples.max()), self.metadata.encoder_frames(samples)
        is_heard = np.arange(self.metadata.encoder_frames(longest)) < heard[:, None]
        inputs = self.front_end.collate(waves, longest, is_heard.shape[1]) | label_inputs(batch.cells("labels"))
        inputs |= tensors(is_heard=is_heard, is_real=np.arange(self.metadata.frames(longest)) < frames[:, None])
        inputs |= {"frames": frames.tolist(), "is_padded": not is_heard.all()}  # ctc_loss wants lengths on the host.
        if training and self.model.config.apply_spec_augment:
            width = self.model.config.hidden_size
            masks = [self.spec_augment_masks(batch, clip, count, width) for clip, count in enumerate(heard.tolist())]
            in_time, in_channels = zip(*masks, strict=True)
            inputs |= tensors(
                masked_frames=padded(list(in_time), False, bool, is_heard.shape[1]),
                masked_channels=np.stack(in_channels),
            )
        return inputs

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        return self._losses(self.logits(inputs), inputs).sum(), (inputs["labels"] != IGNORED_LABEL).sum()

    def fast_logits(self, inputs: Inputs) -> torch.Tensor:
        hidden = self._augmented(self.front_end.project(inputs), inputs)
        mask = inputs["is_heard"] if inputs["is_padded"] else None
        hidden = self.front_end.after_encoder(self.model.base_model.encoder(hidden, attention_mask=mask)[0], inputs)
        return self.model.lm_head(self.model.dropout(hidden))

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        body = self.model.base_model
        # Its own SpecAugment draws from NumPy's global state, which no checkpoint holds.
        body._mask_hidden_states = lambda hidden, **_: self._augmented(hidden, inputs)
        try:
            return self.model(inputs["audio"]).logits
        finally:
            del body._mask_hidden_states

    def is_scored(self, inputs: Inputs) -> torch.Tensor:
        return inputs["is_real"]

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        transcriber, clips = self.transcriber(), self.log_probabilities(batch)
        on_host = torch.cat(clips).cpu().split([len(clip) for clip in clips])
        hypotheses = [
            transcriber.decode(clip.numpy(), samples / SAMPLE_RATE).text
            for clip, samples in zip(on_host, batch.length.tolist(), strict=True)
        ]
        losses, labels = np.zeros(len(batch)), batch.cells("labels")
        # Labels are in this experiment's vocabulary, which a baseline does not share; only validation reads the loss.
        if self.spec.train and any(has_labels := [row is not None for row in labels]):
            inputs = to_device(label_inputs(labels), self.device) | {"frames": [len(clip) for clip in clips]}
            losses = np.where(has_labels, self._losses(pad_sequence(clips, batch_first=True), inputs).tolist(), 0.0)
        records = transcript_records(batch, hypotheses, [False] * len(batch), losses.tolist())
        if self.gives_confidence:  # Most frames are blanks, of which any model is sure.
            said = (clip.amax(-1)[clip.argmax(-1) != self.model.config.pad_token_id] for clip in on_host)
            return with_confidence(records, (-float(each.mean()) if len(each) else np.inf for each in said))
        if self._keeps_frames:
            return [record | frame_columns(clip.numpy()) for record, clip in zip(records, on_host, strict=True)]
        return records

    def keep_frames(self) -> list[str]:
        """Have `score` add what a language model's search reads. Returns the text of each row of the head."""
        self._keeps_frames, tokenizer = True, self.processor.tokenizer
        texts = {id_: symbol for symbol, id_ in tokenizer.get_vocab().items() if not is_marker(symbol)}
        texts |= {id_: " " for id_, symbol in texts.items() if symbol == tokenizer.word_delimiter_token}
        texts[tokenizer.pad_token_id] = ""
        return [texts.get(id_, "") for id_ in range(self.model.lm_head.out_features)]

    def log_probabilities(self, batch: Batch) -> list[torch.Tensor]:
        """Gives [frames, symbols] for each clip. A long clip is heard in windows, as `predict` hears it."""
        clips: dict[int, torch.Tensor] = {}
        if len(short := np.flatnonzero(batch.length <= CTC_WINDOW)):
            inputs = self.inputs(batch.only(short))
            rows = self.logits(inputs).log_softmax(dim=-1, dtype=torch.float32)
            clips = {clip: rows[row, : inputs["frames"][row]] for row, clip in enumerate(short.tolist())}
        for clip in np.flatnonzero(batch.length > CTC_WINDOW).tolist():
            clips[clip] = self.transcriber().log_probabilities(batch.cells("audio")[clip])
        return [clips[clip] for clip in range(len(batch))]

    def transcriber(self) -> CtcTranscriber:
        return CtcTranscriber(self.model, self.processor.feature_extractor, self.processor.tokenizer)

    def _freeze(self, train: TrainConfig) -> None:
        body = self.model.base_model
        adapters = [module for name, module in body.named_modules() if name.endswith(".adapter_layer")]
        adapter_only = self.metadata.trains_adapter_only(train)
        if adapter_only and not adapters:
            raise UserError("train.adapter_only is for a checkpoint with language adapters, such as MMS.")
        if train.freeze != "nothing" and isinstance(self.front_end, Waveform):
            self.model.freeze_feature_encoder()
        if adapter_only or train.freeze == "encoder":
            body.requires_grad_(False)
            for name, parameter in self.model.named_parameters():
                if name in self.missing_weights and ".adapter." in name:  # `add_adapter` has added it untrained.
                    parameter.requires_grad_(True)
        for adapter in adapters if adapter_only else ():
            adapter.requires_grad_(True)

    def _augmented(self, hidden: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        if "masked_frames" not in inputs:
            return hidden
        if self.model.config.mask_time_prob:
            filler = self.model.base_model.masked_spec_embed.to(hidden.dtype)
            hidden = torch.where(inputs["masked_frames"][:, :, None], filler, hidden)
        return hidden.masked_fill(inputs["masked_channels"][:, None, :], 0)

    def _losses(self, logits: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        return ctc_loss(
            logits.log_softmax(dim=-1, dtype=torch.float32).transpose(0, 1),
            inputs["labels"].clamp(min=0),
            inputs["frames"],
            inputs["label_counts"],
            blank=self.model.config.pad_token_id,
            reduction="none",
        )

    @torch.no_grad()
    def _replace_head(self, new: Any, old: Any) -> None:
        """Give the head a row a symbol, keeping what the old head knew of the same symbol in either case."""
        config, old_head = self.model.config, self.model.lm_head
        head = torch.nn.Linear(old_head.in_features, len(new))
        head.weight.normal_(std=config.initializer_range)
        head.bias.zero_()
        if old is not None:
            old_ids = old.get_vocab() | {
                new.pad_token: old.pad_token_id,
                new.unk_token: old.unk_token_id,
                new.word_delimiter_token: old.word_delimiter_token_id,
            }
            for symbol, id_ in new.get_vocab().items():
                old_id = old_ids.get(symbol, old_ids.get(symbol.swapcase()))
                if old_id is not None and old_id < old_head.out_features:
                    head.weight[id_], head.bias[id_] = old_head.weight[old_id], old_head.bias[old_id]
        self.model.lm_head = head
        config.update({"vocab_size": len(new), "bos_token_id": None, "eos_token_id": None})


def label_inputs(cells: list[NDArray | None]) -> Inputs:
    labels = [np.zeros(0) if row is None else row for row in cells]
    return tensors(labels=padded(labels, IGNORED_LABEL)) | {"label_counts": list(map(len, labels))}


def make_task(spec: ModelSpec) -> CtcRecognizer:
    from snaketune.tasks.speech.ctc.subwords import SubwordRecognizer

    return (SubwordRecognizer if CtcMetadata.read(spec.tokenizer).has_subwords else CtcRecognizer)(spec)
