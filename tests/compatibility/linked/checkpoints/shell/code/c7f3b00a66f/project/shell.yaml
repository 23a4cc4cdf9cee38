command: bash run.bash {seed}
metrics: {x: 'x (.+)'}
grid: {seed: [1, 2]}
