"""The loss of each row's class, under the head that transformers gives the encoder."""

from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from snaketune.config.train import Decoding
from snaketune.evaluation.classes import class_shortfalls
from snaketune.store.rows import IGNORED_LABEL
from snaketune.tasks.base import HeadlessError, ModelSpec, token_losses
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded, tensors
from snaketune.tasks.text.classification.prepare import has_classes
from snaketune.tasks.text.model import TextTask, short_rows
from snaketune.utils.errors import UserError


class Classifier(TextTask):
    auto_class = AutoModelForSequenceClassification
    share_predicted = 0.0

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.classes, config = self.metadata.classes or [], self.model.config
        self._new_layers: list[str] = []
        if not has_classes(config, self.classes):
            if not spec.train:
                raise HeadlessError("the checkpoint has no head for these classes")
            self._replace_head()
        config.id2label = dict(enumerate(self.classes))
        config.label2id = {name: id_ for id_, name in config.id2label.items()}
        config.problem_type = "single_label_classification"

    def new_parameters(self) -> list[torch.nn.Parameter]:
        body = set(self.model.base_model.parameters())
        return [*super().new_parameters(), *(weight for weight in self.model.parameters() if weight not in body)]

    def new_head(self) -> list[torch.Tensor]:
        return [self.model.get_submodule(name).weight for name in self._new_layers]

    def probe(self, examples: Examples) -> Batch:
        return short_rows(examples, self.probe_examples)

    def is_scored(self, inputs: Inputs) -> torch.Tensor:
        return torch.ones_like(inputs["targets"], dtype=torch.bool)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        length = self.padded_length(batch.length.max(), self.metadata.max_length)
        has_types = "token_type_ids" in self.processor.model_input_names
        return tensors(
            input_ids=padded(batch.cells("input_ids"), self.processor.pad_token_id or 0, length=length),
            token_type_ids=padded(batch.cells("token_type_ids"), 0, length=length) if has_types else None,
            attention_mask=(np.arange(length) < batch.length[:, None]).astype(np.int64),
            targets=np.concatenate(batch.cells("labels")).astype(np.int64),
        )

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        names = ("input_ids", "token_type_ids", "attention_mask")
        return self.model(**{name: inputs[name] for name in names if name in inputs}).logits

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        inputs = self.inputs(batch)
        logits, targets = self.logits(inputs), inputs["targets"]
        if not self.spec.train and not logits.isfinite().all():
            raise UserError("The model's output is not finite. Score with evaluate.precision: fp32.")
        columns = {
            "id": batch.texts("id"),
            "reference": batch.texts("reference"),
            "hypothesis": [self.classes[choice] for choice in logits.argmax(-1).tolist()],
            "loss": token_losses(logits, targets).tolist(),
            "targets": (targets != IGNORED_LABEL).int().tolist(),
        }
        if self.gives_confidence:
            columns["confidence"] = logits.float().softmax(-1).amax(-1).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def validate(self, records: list[dict[str, Any]], metric: str) -> float:
        return class_shortfalls(records)[metric]

    def _replace_head(self) -> None:
        """Replaces its last layer, which has a row for each class."""
        layers = [name for name, layer in self.model.named_modules() if isinstance(layer, torch.nn.Linear)]
        old = self.model.get_submodule(layers[-1])
        if old.out_features != self.model.config.num_labels or old in self.model.base_model.modules():
            raise UserError(f"The head of a {self.model.config.model_type} model cannot be given new classes.")
        head = torch.nn.Linear(old.in_features, len(self.classes), bias=old.bias is not None)
        torch.nn.init.normal_(head.weight, std=getattr(self.model.config, "initializer_range", 0.02))
        if head.bias is not None:
            torch.nn.init.zeros_(head.bias)
        self.model.set_submodule(layers[-1], head)
        self._new_layers = layers[-1:]


make_task = Classifier
