command: python add.py {step} {dir} {previous}
metrics: {total: total}
params: {step: 1}
stages: [{step: 13}]
