study: functions:searched
grid: {length: [1, 2, 3, 4]}
search: {axis: length, metric: score, threshold: 0.5}
