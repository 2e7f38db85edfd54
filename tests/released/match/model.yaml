time_units: generations
generation_time: 1
demes:
- name: pop
  epochs:
  - {end_time: 0, start_size: 6973.308330690259}
