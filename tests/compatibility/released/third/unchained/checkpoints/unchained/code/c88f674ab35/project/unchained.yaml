command: python add.py {step} {dir}
metrics: {total: total}
params: {step: 1}
stages: [{step: 2}]
