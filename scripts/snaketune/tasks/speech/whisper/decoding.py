"""Greedy decoding that stops working on a clip once it has ended, and keeps no keys or values of the audio."""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

_TOKENS_BETWEEN_READS = 4  # A read-back makes the host wait for the GPU.
_SHARE_TO_COMPACT = 0.75  # Dropping finished clips copies the encoder's output of all the others.


def decode_greedily(model: Any, encoded: torch.Tensor, prefixes: torch.Tensor) -> list[list[int]]:
    """Continues prefixes [clips, tokens] on audio [clips, frames, width], to the end token if there is room."""
    settings = model.generation_config
    outputs: list[list[int]] = [[] for _ in range(len(prefixes))]
    in_batch = list(range(len(prefixes)))
    suppressed = _token_mask(settings.suppress_tokens, model)
    suppressed_first = suppressed | _token_mask(settings.begin_suppress_tokens, model)
    decoder, tokens = CachedDecoder(model, encoded), prefixes
    end, room = model.config.eos_token_id, model.config.max_target_positions - prefixes.shape[1]
    at_once = _TOKENS_BETWEEN_READS if encoded.is_cuda else 1
    for start in range(0, room, at_once):
        chosen = []
        for step in range(start, min(start + at_once, room)):
            logits = decoder.next_logits(tokens)
            tokens = logits.masked_fill(suppressed if step else suppressed_first, -torch.inf).argmax(-1, keepdim=True)
            chosen.append(tokens)
        for row, new in zip(in_batch, torch.cat(chosen, dim=1).tolist(), strict=True):
            if outputs[row][-1:] != [end]:
                outputs[row] += new[: new.index(end) + 1] if end in new else new
        going = [index for index, row in enumerate(in_batch) if outputs[row][-1] != end]
        if not going:
            break
        if len(going) <= _SHARE_TO_COMPACT * len(in_batch):
            kept = torch.tensor(going, device=encoded.device)
            decoder.keep(kept)
            tokens, in_batch = tokens[kept], [in_batch[index] for index in going]
    return outputs


class CachedDecoder:
    """It keeps its own cache: that of transformers changes its name between versions, and a wrong one is ignored."""

    def __init__(self, model: Any, encoded: torch.Tensor) -> None:
        kind = encoded.device.type
        # Once, where autocast would do it in each layer at each token.
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else encoded.dtype
        self._model, self._encoded = model, encoded.to(dtype)
        self._layers = [_Layer(layer, dtype) for layer in model.model.decoder.layers]
        self._length = 0

    def next_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        """Gives [clips, vocabulary]. `tokens` are the whole prefixes at first, and then [clips, 1]."""
        decoder, start = self._model.model.decoder, self._length
        self._length += tokens.shape[1]
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[start : self._length]
        for layer in self._layers:
            hidden = layer(hidden, self._encoded)
        return self._model.proj_out(decoder.layer_norm(hidden[:, -1]))

    def keep(self, clips: torch.Tensor) -> None:
        self._encoded = self._encoded[clips]
        for layer in self._layers:
            layer.cache = [past[clips] for past in layer.cache]


class _Layer:
    """A decoder layer that attends to the encoder's output itself: q(Kx) is (qK)x, and a mean of Vx is V of the mean.

    Keys and values of 1,500 frames in each layer would take most of the memory, and be read again for every token.
    """

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self._layer, attention = layer, layer.encoder_attn
        self._heads = (attention.num_heads, attention.head_dim)
        self._keys = (_matrix(attention.k_proj).unflatten(0, self._heads) * attention.scaling).to(dtype)
        self._values = _matrix(attention.v_proj).unflatten(0, self._heads).to(dtype)
        self.cache: list[torch.Tensor] = []
        """Keys and values of the tokens so far."""

    def __call__(self, hidden: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
        layer = self._layer
        hidden = hidden + self._self_attention(layer.self_attn_layer_norm(hidden))
        hidden = hidden + self._cross_attention(layer.encoder_attn_layer_norm(hidden), encoded)
        return hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))

    def _self_attention(self, hidden: torch.Tensor) -> torch.Tensor:
        attention, is_prefix = self._layer.self_attn, not self.cache
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        query, *new = (projection(hidden).unflatten(2, self._heads).transpose(1, 2) for projection in projections)
        self.cache = new if is_prefix else [torch.cat(pair, dim=2) for pair in zip(self.cache, new, strict=True)]
        keys, values = self.cache
        mixed = scaled_dot_product_attention(query, keys, values, is_causal=is_prefix)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    def _cross_attention(self, hidden: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
        attention = self._layer.encoder_attn
        queries = torch.einsum("bthd,hdw->bthw", attention.q_proj(hidden).unflatten(2, self._heads), self._keys)
        mixed = (queries.flatten(1, 2) @ encoded.mT).softmax(-1) @ encoded
        values = torch.einsum("bthw,hdw->bthd", mixed.reshape(queries.shape), self._values)
        return attention.out_proj(values.flatten(2) + attention.v_proj.bias)


def _matrix(linear: Any) -> torch.Tensor:
    """Adds its LoRA adapter, which during training is not merged yet."""
    return sum((linear.get_delta_weight(name) for name in getattr(linear, "lora_A", ())), linear.weight)


def _token_mask(tokens: list[int] | None, model: Any) -> torch.Tensor:
    chosen = torch.tensor(tokens or [], dtype=torch.long)
    return torch.isin(torch.arange(model.config.vocab_size), chosen).to(model.device)
