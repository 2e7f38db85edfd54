format: popgen-model/1
description: One population of constant size (Wang et al. 2021).
samples: [pop]
parameters:
  Ne: {range: [1000, 30000], default: 10000, unit: individuals, scale: log}
graph:
  time_units: generations
  demes:
    - name: pop
      epochs: [{start_size: Ne}]
