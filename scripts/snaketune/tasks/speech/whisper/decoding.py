"""Greedy decoding that stops working on a clip once it has ended, and keeps no keys or values of the audio."""

from typing import Any

import torch
from transformers import DynamicCache


def decode_greedily(model: Any, encoded: torch.Tensor, prefixes: torch.Tensor) -> list[list[int]]:
    """The tokens after each prefix, up to and including the end token if the decoder had room to reach one."""
    settings, decoder = model.generation_config, model.model.decoder
    outputs: list[list[int]] = [[] for _ in prefixes]
    unfinished = list(range(len(prefixes)))
    never = [token for token in settings.suppress_tokens or [] if token < model.config.vocab_size]
    suppressed = torch.zeros(model.config.vocab_size, dtype=torch.bool, device=encoded.device)
    suppressed[never] = True
    suppressed_first = suppressed.clone()
    suppressed_first[[token for token in settings.begin_suppress_tokens or [] if token < len(suppressed)]] = True
    layers, tokens, end = [_Layer(layer) for layer in decoder.layers], prefixes, prefixes.shape[1]
    cache = DynamicCache()
    for step in range(model.config.max_target_positions - prefixes.shape[1]):
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[end - tokens.shape[1] : end]
        for layer in layers:
            hidden = layer(hidden, encoded, cache)
        logits = model.proj_out(decoder.layer_norm(hidden[:, -1]))
        tokens = logits.masked_fill(suppressed if step else suppressed_first, -torch.inf).argmax(-1, keepdim=True)
        end += 1
        chosen = tokens[:, 0].tolist()
        for row, token in zip(unfinished, chosen, strict=True):
            outputs[row].append(token)
        going = [index for index, token in enumerate(chosen) if token != model.config.eos_token_id]
        if not going:
            break
        if len(going) < len(unfinished):
            kept = torch.tensor(going, device=encoded.device)
            cache.batch_select_indices(kept)
            tokens, encoded, unfinished = tokens[kept], encoded[kept], [unfinished[index] for index in going]
    return outputs


class _Layer:
    """A decoder layer that attends to the encoder's output itself: q(Kx) is (qK)x, and a mean of Vx is V of the mean.

    Keys and values of 1,500 frames in each layer would take most of the memory, and be read again for every token.
    """

    def __init__(self, layer: Any) -> None:
        self._layer, attention = layer, layer.encoder_attn
        self._heads = (attention.num_heads, attention.head_dim)
        self._keys = _matrix(attention.k_proj).unflatten(0, self._heads) * attention.scaling
        self._values = _matrix(attention.v_proj).unflatten(0, self._heads)

    def __call__(self, hidden: torch.Tensor, encoded: torch.Tensor, cache: DynamicCache) -> torch.Tensor:
        layer = self._layer
        hidden = hidden + layer.self_attn(layer.self_attn_layer_norm(hidden), cache=cache)[0]
        hidden = hidden + self._listen(layer.encoder_attn_layer_norm(hidden), encoded)
        return hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))

    def _listen(self, hidden: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
        attention = self._layer.encoder_attn
        queries = torch.einsum("bthd,hdw->bthw", attention.q_proj(hidden).unflatten(2, self._heads), self._keys)
        heard = (queries.flatten(1, 2) @ encoded.mT).softmax(-1) @ encoded
        values = torch.einsum("bthw,hdw->bthd", heard.reshape(queries.shape), self._values)
        return attention.out_proj(values.flatten(2) + attention.v_proj.bias)


def _matrix(linear: Any) -> torch.Tensor:
    """With its LoRA adapter, which during training is not merged yet."""
    return sum((linear.get_delta_weight(name) for name in getattr(linear, "lora_A", ())), linear.weight)
