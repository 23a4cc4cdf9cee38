study: mine:run
grid: {seed: [1, 2], a: [1]}
