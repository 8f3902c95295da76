"""Training on Whisper's 30 s window without paying for all of the silence that pads it.

Cutting the silence off, or filling it with other clips, trains the model on windows unlike those that it is used on:
it parks much of its attention there. So a clip keeps its own window, at its own positions, and a random sample of
the silent frames stands for the rest. Adding log(w) to a frame's attention score makes it count as w frames.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import dropout, gelu

from snaketune.utils.rng import keyed_bits

SILENT_FRAMES_NEEDED = 4
"""With this many after the clip, the convolutions give one frame of pure silence and one of the window's end."""
_STRATA = 15
_STREAM = 3  # Apart from the draws of augmentation.


@dataclass(frozen=True)
class Thinning:
    """Which frames of a window are kept. Attention is local in early layers, so they are kept in runs."""

    window: int

    @property
    def run(self) -> int:
        return max(1, self.window // 180)  # 8 frames of Whisper's 1,500

    def size(self, frames: NDArray) -> NDArray:
        return np.minimum(self._whole(frames) + (_STRATA + 1) * self.run, self.window)

    def keep(self, frames: int, key: NDArray) -> tuple[NDArray, NDArray]:
        """Gives the kept frames' places in the window, and for how many frames each stands."""
        if self.size(np.array(frames)) == self.window:
            return np.arange(self.window), np.ones(self.window)
        # The window's last frames draw much attention, so they are always there.
        start, end = int(self._whole(np.array(frames))), self.window - self.run
        edges = start + np.arange(_STRATA + 1) * (end - start) // _STRATA
        sizes = np.diff(edges)
        first = (keyed_bits(key, _STREAM, np.arange(_STRATA)) % sizes.astype(np.uint64)).astype(np.int64)
        # Runs wrap around in their stratum, so that each of its frames has the same chance.
        drawn = edges[:-1, None] + (first[:, None] + np.arange(self.run)) % sizes[:, None]
        places = np.concatenate([np.arange(start), drawn.ravel(), np.arange(end, self.window)])
        return places, np.concatenate([np.ones(start), np.repeat(sizes / self.run, self.run), np.ones(self.run)])

    def _whole(self, frames: NDArray) -> NDArray:
        return frames + 3 * self.run


def encode_subsampled(encoder: Any, features: torch.Tensor, places: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """Gives [clips, kept, width] at `places`. `features` may stop `SILENT_FRAMES_NEEDED` after the longest clip."""
    frames = gelu(encoder.conv2(gelu(encoder.conv1(features)))).mT
    last = frames.shape[1] - 1
    sources = torch.where(places == encoder.max_source_positions - 1, last, places.clamp(max=last - 1))
    hidden = frames.gather(1, sources[..., None].expand(-1, -1, frames.shape[2]))
    hidden = dropout(hidden + encoder.embed_positions.weight[places], encoder.dropout, encoder.training)
    for layer in _surviving_layers(encoder):
        hidden = layer(hidden, bias)
    return encoder.layer_norm(hidden)


def decode_subsampled(decoder: Any, inputs: torch.Tensor, encoded: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """Gives [clips, tokens, width]. The decoder's own `forward` takes no mask for the attention to the encoder."""
    hidden = decoder.embed_tokens(inputs) + decoder.embed_positions.weight[: inputs.shape[1]]
    hidden = dropout(hidden, decoder.dropout, decoder.training)
    for layer in _surviving_layers(decoder):
        hidden = layer(hidden, None, encoded, bias, use_cache=False)
    return decoder.layer_norm(hidden)


def _surviving_layers(stack: Any) -> list[Any]:
    return [layer for layer in stack.layers if not stack.training or torch.rand([]) >= stack.layerdrop]
