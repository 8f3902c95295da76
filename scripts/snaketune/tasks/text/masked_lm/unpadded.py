"""BERT and its copies without padding: the tokens of all windows in one list, laid out in rows for attention alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from snaketune.tasks.inputs import Inputs

# By class, since a checkpoint with code of its own may share a model type with one of these.
_HEADS = {
    "transformers.models.bert.modeling_bert": "cls",
    "transformers.models.camembert.modeling_camembert": "lm_head",
    "transformers.models.roberta.modeling_roberta": "lm_head",
    "transformers.models.xlm_roberta.modeling_xlm_roberta": "lm_head",
}


def can_skip_padding(model: Any) -> bool:
    return type(model).__module__ in _HEADS and not model.config.is_decoder


def logits_at(model: Any, inputs: Inputs, block: Callable[..., torch.Tensor]) -> torch.Tensor:
    """Gives [wanted, vocabulary]. `real` indexes the tokens in the flattened ids, and `wanted` indexes `real`."""
    body, attention, real, wanted = model.base_model, inputs["attention"], inputs["real"], inputs["wanted"]
    hidden = body.embeddings(input_ids=inputs["input_ids"]).flatten(0, 1).index_select(0, real)
    for layer in body.encoder.layer:
        # Nothing attends to the last layer's output, so only the wanted tokens need one.
        arguments = (layer, hidden, attention, real, wanted if layer is body.encoder.layer[-1] else None)
        recomputes = layer.training and layer.gradient_checkpointing
        hidden = checkpoint(block, *arguments, use_reentrant=False) if recomputes else block(*arguments)
    return getattr(model, _HEADS[type(model).__module__])(hidden)


def run_block(
    layer: Any, hidden: torch.Tensor, attention: torch.Tensor, real: torch.Tensor, wanted: torch.Tensor | None
) -> torch.Tensor:
    own = layer.attention.self

    def in_rows(tokens: torch.Tensor) -> torch.Tensor:
        grid = tokens.new_zeros(attention.numel(), tokens.shape[1]).index_copy_(0, real, tokens)
        return grid.view(*attention.shape, own.num_attention_heads, -1).transpose(1, 2)

    query, key, value = (in_rows(projection(hidden)) for projection in (own.query, own.key, own.value))
    dropout = own.dropout.p if own.training else 0.0
    mixed = scaled_dot_product_attention(query, key, value, attention[:, None, None], dropout)
    if wanted is not None:
        hidden, real = hidden.index_select(0, wanted), real[wanted]
    mixed = mixed.transpose(1, 2).reshape(attention.numel(), -1).index_select(0, real)
    return layer.feed_forward_chunk(layer.attention.output(mixed, hidden))
