format: popgen-model/1
description: Two samples of one population of constant size.
samples: [pop1, pop2]
parameters:
  Ne: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
graph:
  time_units: generations
  demes:
    # The samples part an instant ago.
    - {name: ancestor, epochs: [{start_size: Ne, end_time: 0.001}]}
    - {name: pop1, ancestors: [ancestor], epochs: [{start_size: Ne}]}
    - {name: pop2, ancestors: [ancestor], epochs: [{start_size: Ne}]}
