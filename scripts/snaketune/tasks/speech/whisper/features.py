"""Whisper's log-mel features by the feature extractor's formula, but on the device and safe from autocast."""

from typing import Any

import torch


class LogMel(torch.nn.Module):
    window: torch.Tensor
    filters: torch.Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self._hop = extractor.hop_length
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("filters", torch.from_numpy(extractor.mel_filters.T).float().contiguous())

    def forward(self, audio: torch.Tensor, samples: int) -> torch.Tensor:
        """Gives [clips, mel bins, frames] for `audio` [clips, samples], with silence after it up to `samples`."""
        with torch.autocast(audio.device.type, enabled=False):
            audio = torch.nn.functional.pad(audio, (0, samples - audio.shape[1]))
            spectrum = torch.stft(audio, len(self.window), self._hop, window=self.window, return_complex=True)
            levels = (self.filters @ spectrum[..., :-1].abs().square()).clamp(min=1e-10).log10()
            return (torch.maximum(levels, levels.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4
