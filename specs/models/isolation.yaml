format: popgen-model/1
description: A split with no gene flow.
samples: [pop1, pop2]
parameters:
  N_anc: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
  N1: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
  N2: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
  T_split: {range: [200, 100000], default: 5000, unit: generations, scale: log}
graph:
  time_units: generations
  demes:
    - {name: ancestor, epochs: [{start_size: N_anc, end_time: T_split}]}
    - {name: pop1, ancestors: [ancestor], epochs: [{start_size: N1}]}
    - {name: pop2, ancestors: [ancestor], epochs: [{start_size: N2}]}
