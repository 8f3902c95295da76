"""Error rates, perplexity, intervals and curve fits: arithmetic without torch."""
