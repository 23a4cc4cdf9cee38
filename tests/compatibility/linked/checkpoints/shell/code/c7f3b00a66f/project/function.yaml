study: train:run
grid: {seed: [1, 2]}
