study: edited:run
grid: {seed: [1, 2]}
