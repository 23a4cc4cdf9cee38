study: functions:dotted
grid: {seed: [1, 2]}
