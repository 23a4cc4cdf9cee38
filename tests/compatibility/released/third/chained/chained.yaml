command: python add.py {step} {dir} {previous}
metrics: {total: total}
params: {step: 1.0}
stages: [{step: 1e1}, {step: 1e2}]
