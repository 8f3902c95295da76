# A small study that needs no network and no GPU. docs/config.md lists every key.
# Only task, data.source and model are required.

experiments:
  # Next-move prediction. The games are synthetic: legal random play, generated on the spot.
  othello:
    task: causal_lm # or masked_lm, speech_seq2seq (Whisper), speech_ctc (wav2vec2)
    data:
      # A file, folder, glob, archive, https://... or hf://datasets/owner/name.
      # With splits of your own: {train: a.csv, validation: b.csv, test: c.csv}
      source: demo:othello
      validation_size: 200 # a count or a share; validation picks the checkpoint
      test_size: 500 # the same rows at every point, scored once
    model:
      # New weights. To fine-tune instead: {pretrained: openai-community/gpt2}
      architecture: gpt2
      config: {n_layer: 2, n_embd: 64, n_head: 4, n_positions: 64, vocab_size: 64}
    train:
      epochs: auto # the default: until validation stops improving; or a number, or steps: N
      learning_rate: auto # the default: found at each size; or a number, or a list to try
      batch_size: 32 # examples a step, in total over all GPUs
      dropout: 0
    evaluate:
      prompts: ["19 18 17"] # continued at each validation and in the report
    # The sweep: each combination is one training. A forecast needs three sizes, and is best from five.
    dataset_size: 800 # training rows drawn from the corpus: counts, or all
    percent_sample: [0.0625, 0.125, 0.25, 0.5, 1] # shares of those; "25%" works too
    seed: 0
    gpus: 1 # for each job; without it, as many as the model needs

  # Fill-in-the-blank on the English that comes with Python: its help topics and docstrings.
  python_docs:
    task: masked_lm
    data:
      source: demo:python_docs
      validation_size: 300
      test_size: 600
    tokenizer:
      vocab_size: 2000 # a byte-level BPE, learnt from the training rows alone
    model:
      architecture: roberta
      config: {num_hidden_layers: 2, hidden_size: 96, num_attention_heads: 4, intermediate_size: 256}
      max_length: 64 # longer rows are cut into windows
    # One epoch is quick, but leaves the curve undertrained and so without a verdict.
    train: {epochs: 1, batch_size: 32, learning_rate: 3e-3, dropout: 0}
    evaluate:
      prompts: ["Return the <mask> of the list."]
    dataset_size: 5000
    percent_sample: ["25%", "50%", "100%"]
