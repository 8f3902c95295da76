"""wav2vec2-base's first layer on a padded batch. Its own group norm would average over the padding too."""

from typing import Any

import torch


def convolve_and_normalize(layer: Any, audio: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
    """What `layer` gives for each clip alone, where `samples` holds the clips' lengths.

    The convolution is linear in ten samples, so each channel's variance follows from their 10 x 10 covariance. That
    makes the norm a scaling of the filters, and no pass over the layer's large output is needed.
    """
    convolution, norm = layer.conv, layer.layer_norm
    [kernel], [stride] = convolution.kernel_size, convolution.stride
    # In fp64: a filter that passes little of the speech has a variance that is the small difference of large terms.
    windows, filters = audio.double().unfold(1, kernel, stride), convolution.weight[:, 0].double()
    counts = ((samples - kernel) // stride + 1)[:, None, None]
    is_real = torch.arange(windows.shape[1], device=audio.device)[:, None] < counts
    centred = (windows - (windows * is_real).sum(1, keepdim=True) / counts) * is_real
    variance = ((filters @ (centred.mT @ centred / counts)) * filters).sum(-1, keepdim=True)
    scaled = filters * norm.weight[:, None] * (variance + norm.eps).rsqrt()
    return layer.activation(torch.baddbmm(norm.bias[:, None], scaled.float(), centred.float().mT))
