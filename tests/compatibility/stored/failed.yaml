study: line_fit:fit
grid:
  width:
  - 3
  - -1
