"""The loss of a transcript after the processor's own prompt, for encoder-decoders and audio language models alike."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import pad
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor, GenerationConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from snaketune.config.train import Decoding
from snaketune.store.rows import IGNORED_LABEL, SAMPLE_RATE
from snaketune.tasks.base import ModelSpec, block_activations, token_losses
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded, tensors
from snaketune.tasks.speech.model import AutoregressiveTask, Relabelled, transcript_records, waveforms, with_confidence
from snaketune.tasks.speech.seq2seq.prepare import Seq2SeqMetadata, is_whisper
from snaketune.tasks.speech.transcriber import PromptedTranscriber
from snaketune.utils.errors import UserError, describe

_SAMPLES_A_POSITION = SAMPLE_RATE // 40  # The finest of these encoders' frames.
_KEPT_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


class PromptedRecognizer(AutoregressiveTask):
    can_be_replayed = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.metadata, train = Seq2SeqMetadata.read(spec.tokenizer), spec.train
        self.build(AutoModelForSpeechSeq2Seq, self.stored_config())
        self.processor = AutoProcessor.from_pretrained(spec.weights, trust_remote_code=spec.settings.trust_remote_code)
        kept = {name: getattr(self.model.generation_config, name, None) for name in _KEPT_IDS}
        self.model.generation_config = GenerationConfig(**kept, transcription_request=self.metadata.request)
        try:
            self.transcriber().request(np.zeros(SAMPLE_RATE, np.float32))
        except ValueError as error:
            raise UserError(
                f"{spec.settings.pretrained} cannot be asked for a transcript. For a language that it lacks, give a "
                f"related one as model.stand_in_language. {describe(error)}"
            ) from error
        if train and train.freeze != "nothing":
            self._freeze(is_whole=train.freeze == "encoder")

    def transcriber(self, beams: int = 1) -> PromptedTranscriber:
        return PromptedTranscriber(self.model, self.processor, beams)

    def positions(self, batch: Batch, training: bool) -> NDArray:
        return 1 + np.minimum(batch.length, self.metadata.window_samples) // _SAMPLES_A_POSITION

    def activation_values(self, length: int) -> int:
        text = self.model.config.get_text_config()
        blocks = block_activations(length, text.hidden_size, len(self.blocks()), text.num_attention_heads)
        return blocks + 3 * length * text.vocab_size

    def blocks(self) -> list[torch.nn.Module]:
        return [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]

    def collate(self, batch: Batch, training: bool) -> Inputs:
        """The processor hears each clip alone. Whether the model then hears the padding is checked."""
        transcriber, clips, targets = self.transcriber(), [], []
        for wave, labels in zip(waveforms(batch), batch.cells("labels"), strict=True):
            clip, key = transcriber.request(wave), transcriber.prompt_key
            targets.append(np.append(np.full(clip[key].shape[1] - 1, IGNORED_LABEL), labels))
            clip[key] = torch.cat([clip[key], torch.tensor(labels[None, :-1], dtype=torch.long)], dim=1)
            if (mask := key.replace("input_ids", "attention_mask")) in clip:
                clip[mask] = torch.ones_like(clip[key])
            clips.append(clip)
        inputs = {name: _stacked([clip[name] for clip in clips]) for name in clips[0]}
        return inputs | tensors(targets=padded(targets, IGNORED_LABEL)) | {"names": list(inputs)}

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        return self.model(**{name: inputs[name] for name in inputs["names"]}, use_cache=False).logits

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        heard = list(map(self.transcriber(decoding.beams).transcribe, batch.cells("audio")))
        losses = np.zeros(len(batch))
        if self.spec.train:
            losses[self._trainable(batch)] = [record["loss"] for record in self.score_forced(batch)]
        capped = [each.hit_length_cap for each in heard]
        records = transcript_records(batch, [each.text for each in heard], capped, losses.tolist())
        if not self.gives_confidence:
            return records
        clips = (batch.only(np.array([clip])) for clip in range(len(batch)))
        return with_confidence(records, map(self._mean_loss, clips, (each.text for each in heard)))

    def _mean_loss(self, clip: Batch, text: str) -> float:
        ids = self.processor.tokenizer.encode(text, add_special_tokens=False)[: self.metadata.label_room - 1]
        forced = self.score_forced(Relabelled(**vars(clip), labels=[np.array([*ids, self.metadata.end_id])]))
        return forced[0]["loss"] / forced[0]["targets"] if forced else np.inf

    def score_forced(self, batch: Batch) -> list[dict[str, Any]]:
        if not len(batch := batch.only(self._trainable(batch))):
            return []
        inputs = self.inputs(batch)
        logits, targets, is_scored = self.logits(inputs), inputs["targets"], self.is_scored(inputs)
        by_token = token_losses(logits, targets), (logits.argmax(-1) != targets) & is_scored, is_scored
        by_clip = zip(*(values.sum(1).tolist() for values in by_token), strict=True)
        return [dict(zip(("loss", "token_errors", "targets"), clip, strict=True)) for clip in by_clip]

    def probe(self, examples: Examples) -> Batch:
        return super().probe(examples.batch(self._trainable(examples)))

    def _freeze(self, is_whole: bool) -> None:
        encoder = self.model.get_encoder(None if self.model.config.is_encoder_decoder else "audio")
        if encoder is self.model:
            raise UserError("train.freeze: transformers does not say which part of this model is its encoder.")
        in_blocks = {module for block in self.blocks() for module in block.modules()}
        convolutions = [each for each in encoder.modules() if isinstance(each, torch.nn.Conv1d | torch.nn.Conv2d)]
        for module in [encoder] if is_whole else set(convolutions) - in_blocks:
            module.requires_grad_(False)


def _stacked(parts: list[torch.Tensor]) -> torch.Tensor:
    """Joins along the first dimension, with zeros after the end of every other."""
    shape = np.max([part.shape for part in parts], axis=0).tolist()
    gaps = (
        [gap for size, most in zip(part.shape[:0:-1], shape[:0:-1], strict=True) for gap in (0, most - size)]
        for part in parts
    )
    return torch.cat(list(map(pad, parts, gaps)))


def make_task(spec: ModelSpec) -> AutoregressiveTask:
    from snaketune.tasks.speech.whisper.model import WhisperRecognizer

    return (WhisperRecognizer if is_whisper(spec.tokenizer) else PromptedRecognizer)(spec)
