command: python echo.py {seed} {a} {b} {c} {d} {e} --clip={clip} {sizes}
metrics: {checksum: 'checksum (.+)'}
params: {a: 4e4, b: 007, c: 2.0, d: False, e: 1e-3, clip: null, sizes: [1.50, 2]}
grid: {seed: [1, 2]}
