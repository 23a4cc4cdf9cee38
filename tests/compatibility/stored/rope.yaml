study: rope
params:
  model: ./model
  documents: verse.txt
  passkey_trials: 1
  evaluator: ./evaluator
  short_context: 17
  short_stride: 61
grid:
  method:
  - none
  - yarn
  context:
  - 131
  - 203
