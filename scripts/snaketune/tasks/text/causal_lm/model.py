"""Next-token loss over windows."""

from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM

from snaketune.config.train import Decoding
from snaketune.store.rows import IGNORED_LABEL, Rows
from snaketune.tasks.base import ModelSpec, token_losses
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded, tensors, to_device
from snaketune.tasks.model_checks import check_is_causal
from snaketune.tasks.text.causal_lm.head import Head, can_run_head_apart, run_body
from snaketune.tasks.text.causal_lm.prepare import Encoder, checked_stride, prompt_ids
from snaketune.tasks.text.model import TextTask, window_cells, windows
from snaketune.tasks.text.prepare import TextMetadata
from snaketune.utils.console import log

LOGITS_AT_ONCE = 1 << 26  # 256 MB in fp32: 512 positions of Llama 3's vocabulary
_CONTINUATION_TOKENS = 40


class CausalLanguageModel(TextTask):
    is_causal = True
    auto_class = AutoModelForCausalLM

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.start_id = Encoder(spec.tokenizer).start
        self.vocabulary = self.model.config.get_text_config().vocab_size
        self.runs_head_apart = False

    def check_fast_path(self, examples: Examples) -> None:
        check_is_causal(self.model, self.metadata.max_length)
        super().check_fast_path(examples)
        self.runs_head_apart = can_run_head_apart(self.model, self.inputs(self.probe(examples))["input_ids"])
        if not self.runs_head_apart:
            log.info("this model's head cannot be run apart, so the loss holds all logits of a micro-batch at once")

    def held_logits(self, length: int) -> float:
        """A chunk is spread over a few examples."""
        whole = super().held_logits(length)
        return min(whole, LOGITS_AT_ONCE / 8) if self.runs_head_apart else whole

    def examples(self, store: Rows, rows: NDArray, decoding: Decoding | None = None) -> Examples:
        # A window of one token has no target.
        return windows(store, rows, self.metadata.max_length, self._stride(decoding), shortest=2)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        ids, labels = window_cells(batch, "input_ids"), window_cells(batch, "labels")
        targets = [(own if given is None else given)[1:] for own, given in zip(ids, labels, strict=True)]
        length = self.padded_length(batch.length.max() - 1, self.metadata.max_length)
        # Padding follows the text, which therefore cannot see it: any id will do, and no mask is needed.
        input_ids = padded([row[:length] for row in ids], 0, length=length)
        if self.start_id is not None:
            input_ids[batch.start > 0, 0] = self.start_id
        inputs = tensors(input_ids=input_ids, targets=padded(targets, IGNORED_LABEL, length=length))
        return inputs | tensors(lengths=batch.length - 1)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        losses, _ = self.losses_and_choices(inputs, with_choices=False)
        return losses.sum(), (inputs["targets"] != IGNORED_LABEL).sum()

    def losses_and_choices(self, inputs: Inputs, with_choices: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives the loss and the likeliest id, each as [places], or without those as [rows * positions]."""
        places = inputs.get("places", slice(None))
        targets = inputs["targets"].flatten()[places]

        def of_chunk(head: Head, states: torch.Tensor, wanted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            logits = head(states)
            return token_losses(logits, wanted), logits.argmax(-1) if with_choices else wanted

        size = max(1, LOGITS_AT_ONCE // self.vocabulary)
        if not self.runs_head_apart or ("places" not in inputs and len(targets) <= size):
            return of_chunk(lambda logits: logits.flatten(0, 1)[places], self.logits(inputs), targets)
        states, head = run_body(self.model, inputs["input_ids"])
        *earlier, last = zip(states[places].split(size), targets.split(size), strict=True)
        # The backward pass makes each chunk's logits again, but for the last one's, with which it begins.
        found = [checkpoint(of_chunk, head, *chunk, use_reentrant=False, preserve_rng_state=False) for chunk in earlier]
        losses, choices = zip(*found, of_chunk(head, *last), strict=True)
        return torch.cat(losses), torch.cat(choices)

    def is_scored(self, inputs: Inputs) -> torch.Tensor:
        """Marks every real position, since the start of a conversation may hold no target."""
        return torch.arange(inputs["input_ids"].shape[1], device=self.device) < inputs["lengths"][:, None]

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        return self.model(input_ids=inputs["input_ids"], use_cache=False).logits

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        stride = self._stride(decoding)
        inputs = self.collate(batch, training=False)
        targets = inputs["targets"].numpy()
        already_scored = max(0, self.metadata.max_length - stride - 1)
        targets[batch.start > 0, :already_scored] = IGNORED_LABEL
        found, _ = self.losses_and_choices(to_device(inputs, self.device), with_choices=False)
        losses = found.view(targets.shape).cpu().double().sum(dim=1).tolist()
        scored, token_bytes = targets != IGNORED_LABEL, window_cells(batch, "token_bytes")
        rows = zip(batch.texts("id"), batch.start, losses, scored, token_bytes, strict=True)
        return [
            {
                "id": id_,
                "window": int(start) // stride,
                "loss": loss,
                "targets": int(mask.sum()),
                "correct": None,
                "bytes": None if sizes is None else int(sizes[1:][mask[: len(sizes) - 1]].sum()),
            }
            for id_, start, loss, mask, sizes in rows
        ]

    def try_prompts(self, prompts: list[str]) -> list[dict[str, Any]]:
        encoded = zip(prompts, prompt_ids(self.spec.tokenizer, prompts), strict=True)
        return [{"prompt": prompt, "outputs": [self._continue(ids)]} for prompt, ids in encoded]

    def save_weights(self, folder: Path) -> None:
        """An adapter is kept. It is merged too for plain text, so as to load without peft, or if it has to be."""
        settings, checkpoint = self.spec.settings, self.spec.weights
        # transformers would put it on the checkpoint as that is stored, without what this run changed or added.
        if self.adapter and checkpoint and not settings.config and not self.new_parameters():
            is_local = Path(settings.pretrained or checkpoint).expanduser().is_dir()
            base = (str(checkpoint.resolve()), None) if is_local else (str(settings.pretrained), checkpoint.name)
            if self.metadata.chat:
                return self.adapter.save(folder, *base)
            self.adapter.save(folder / "adapter", *base)
        return super().save_weights(folder)

    def _stride(self, decoding: Decoding | None) -> int:
        stride = checked_stride(self.metadata, decoding)
        # The start token takes the place of a window's first token, which the window before must then hold.
        return stride if self.start_id is None else min(stride, self.metadata.max_length - 1)

    def _continue(self, ids: list[int]) -> str:
        inputs = torch.tensor([ids], device=self.device)
        output = self.model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            synced_gpus=False,  # A sharded model would wait for ranks that do not generate.
            max_new_tokens=min(_CONTINUATION_TOKENS, self.metadata.max_length - len(ids)),
        )
        return self.processor.decode(output[0], skip_special_tokens=True)


def make_task(spec: ModelSpec) -> CausalLanguageModel:
    from snaketune.tasks.text.causal_lm.answers import ChatModel

    return (ChatModel if TextMetadata.read(spec.tokenizer).chat else CausalLanguageModel)(spec)
