study: line_fit:fit
params:
  steps: 211
grid:
  width:
  - 3
  - 5
  seed:
  - 1
  - 2
