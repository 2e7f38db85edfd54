time_units: generations
generation_time: 1
demes:
- name: pop
  epochs:
  - {end_time: 0, start_size: 24772.944818600212}
