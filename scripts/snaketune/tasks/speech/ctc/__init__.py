"""Speech recognition with CTC: the wav2vec2 family and Parakeet."""
