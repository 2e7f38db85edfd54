format: popgen-model/1
description: A split, isolation, and gene flow since the share `contact` of its time.
samples: [pop1, pop2]
parameters:
  N_anc: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
  N1: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
  N2: {range: [1000, 100000], default: 10000, unit: individuals, scale: log}
  T_split: {range: [200, 100000], default: 5000, unit: generations, scale: log}
  m_1_to_2: {range: [0, 1e-3], default: 5e-5, unit: per generation, scale: sqrt}
  m_2_to_1: {range: [0, 1e-3], default: 5e-5, unit: per generation, scale: sqrt}
  contact: {range: [0.01, 0.99], default: 0.3, unit: share of T_split}
graph:
  time_units: generations
  demes:
    - {name: ancestor, epochs: [{start_size: N_anc, end_time: T_split}]}
    - {name: pop1, ancestors: [ancestor], epochs: [{start_size: N1}]}
    - {name: pop2, ancestors: [ancestor], epochs: [{start_size: N2}]}
  migrations:
    - {source: pop1, dest: pop2, rate: m_1_to_2, start_time: contact * T_split}
    - {source: pop2, dest: pop1, rate: m_2_to_1, start_time: contact * T_split}
