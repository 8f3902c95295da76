"""Running a causal model's head apart from its body, on a few positions at a time.

Both halves go through the model's own `forward`, so what it does to the logits, such as Gemma 2's soft cap or the
scales of Cohere and Granite, is done here too.
"""

from collections.abc import Callable
from typing import Any

import torch

from snaketune.tasks.inputs import without_mask_inspection
from snaketune.utils.errors import is_out_of_memory

Head = Callable[[torch.Tensor], torch.Tensor]


def run_body(model: Any, input_ids: torch.Tensor) -> tuple[torch.Tensor, Head]:
    """Gives the last hidden states, [rows * positions, width], and what makes logits of any of those."""
    body, outputs = model.get_decoder(), []

    def keep_one_position(_module: Any, _inputs: Any, output: Any) -> Any:
        outputs.append((output.last_hidden_state, type(output)))
        return type(output)(last_hidden_state=output.last_hidden_state[:1, :1])

    with body.register_forward_hook(keep_one_position), without_mask_inspection():
        model(input_ids=input_ids, use_cache=False)
    [(states, output_class)] = outputs

    def head(some_states: torch.Tensor) -> torch.Tensor:
        body.forward = lambda *_, **__: output_class(last_hidden_state=some_states[None])
        try:
            with without_mask_inspection():
                return model(input_ids=input_ids[:1, :1], use_cache=False).logits[0]
        finally:
            del body.forward

    return states.flatten(0, 1), head


@torch.no_grad()
def can_run_head_apart(model: Any, input_ids: torch.Tensor) -> bool:
    with without_mask_inspection():
        whole = model(input_ids=input_ids, use_cache=False).logits.flatten(0, 1).float()
    try:
        states, head = run_body(model, input_ids)
        apart = head(states).float()
    except Exception as error:  # Each architecture fails in its own way.
        if is_out_of_memory(error):
            raise
        return False
    return apart.shape == whole.shape and torch.allclose(apart, whole, rtol=1e-2, atol=1e-3 * float(whole.std()))
