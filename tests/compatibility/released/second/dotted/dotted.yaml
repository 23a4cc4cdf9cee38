study: functions:dotted
grid: {optimizer.lr: [0.125], seed: [1, 2]}
