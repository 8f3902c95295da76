"""Greedy decoding that stops working on a clip once it has ended."""

from typing import Any

import torch


def decode_greedily(model: Any, encoded: torch.Tensor, prefixes: torch.Tensor) -> list[list[int]]:
    """The tokens after each prefix, up to and including the end token if the decoder had room to reach one."""
    settings = model.generation_config
    outputs: list[list[int]] = [[] for _ in prefixes]
    unfinished = list(range(len(prefixes)))
    never = [token for token in settings.suppress_tokens or [] if token < model.config.vocab_size]
    suppressed = torch.zeros(model.config.vocab_size, dtype=torch.bool, device=encoded.device)
    suppressed[never] = True
    suppressed_first = suppressed.clone()
    suppressed_first[[token for token in settings.begin_suppress_tokens or [] if token < len(suppressed)]] = True
    tokens, cache = prefixes, None
    for position in range(model.config.max_target_positions - prefixes.shape[1]):
        result = model.model.decoder(input_ids=tokens, encoder_hidden_states=encoded, cache=cache, use_cache=True)
        cache = result.cache
        logits = model.proj_out(result.last_hidden_state[:, -1])
        tokens = logits.masked_fill(suppressed if position else suppressed_first, -torch.inf).argmax(-1, keepdim=True)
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
