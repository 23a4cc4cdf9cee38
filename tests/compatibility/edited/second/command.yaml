command: python train.py {seed} {a}
metrics: {x: 'x (.+)'}
grid: {seed: [1, 2], a: [1]}
