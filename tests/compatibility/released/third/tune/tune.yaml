study: functions:tuned
grid: {lr: [0.125, 0.25, 0.5], steps: [1, 3]}
tune: {over: [lr], budget: steps, by: 'min:loss'}
