# How large the runs are. Each rule applies to the runs (EXPERIMENT.METHOD) that its pattern matches, later
# rules over earlier ones: `seeds` 1 to K, `set` as `popgen fit --set`, and the cost of a run in core-`seconds`.
# `spec` and `grid` replace the experiment's own.
quick:
  description: short schedules and small data, to show that everything runs
  stand_in_bases: 1e7
  rules:
    "*": {seeds: 1, seconds: 40}
    "*.anneal":
      seconds: 85
      # Pre-training keeps its ten sets: cut to two, it can end before the discriminator has learned anything.
      set: {anneal.iterations: 60, anneal.batches: 40, anneal.pretrain_batches: 300}
    # Five parameters need more steps to reach the data from a random start.
    "exp-*.anneal": {seconds: 160, set: {anneal.iterations: 150}}
    "const-*.anneal": {seconds: 50, set: {anneal.iterations: 30}}
    "const-small.anneal": &small
      seconds: 25
      set: {anneal.iterations: 30, anneal.batches: 20, anneal.pretrain_batches: 150}
    "im*": {set: {study.bases: 2e7}}
    "im.match": {seeds: 2}
    "*.wright-fisher": &wright-fisher {seconds: 11}
    "*.state-space": &state-space {seconds: 20}
    "*.vae*": &vae {seconds: 33}
    "er.*": {grid: {simulate.targets: [10, 50], simulate.ld_noise: [0, 0.12]}}
    "er-msprime.*": {grid: {simulate.targets: [10]}}
    "er-one.*": {seeds: 2}
    "const-small.*": {seeds: 2}
    "training*.vae": {grid: {vae.steps: [600]}}
    "training.wright-fisher": &baseline {grid: {vae.steps: [600]}}

reference:
  description: the runs behind the committed figures
  stand_in_bases: 1e7
  rules:
    "*": {seeds: 1, seconds: 40}
    "*.anneal": {seconds: 570}
    "const-*.anneal": {seconds: 420}
    # Figures 7 and 9.
    "const-yri.anneal": &three {seeds: 3}
    "const-chb.anneal": *three
    "exp-yri.anneal": *three
    "exp-chb.anneal": *three
    "ooa2-yri-ceu.anneal": *three
    "im.anneal": {seeds: 10, seconds: 420}
    "const-small.anneal": *small
    "const-small.*": {seeds: 5}
    "im.match": {seeds: 5, seconds: 60}
    "*.wright-fisher": *wright-fisher
    "*.state-space": *state-space
    "*.vae*": *vae
    "er.*": {seeds: 3}
    "er-one.*": {seeds: 5}
    "training*.vae": {seconds: 180}
    "training.wright-fisher": *baseline

paper:
  description: the published settings
  stand_in_bases: 1.65e8
  rules:
    "*": {seeds: 1, seconds: 300}
    "*.anneal": {seeds: 10, seconds: 600}
    "ooa3.anneal": {seconds: 700}
    "const-small.anneal": *small
    "im.match": {seeds: 10, seconds: 60}
    "training*.vae": {seconds: 180}
    "training.wright-fisher": *baseline
    "er*": {spec: ../er/paper.yaml, seeds: 3}
    "er*.wright-fisher": {seconds: 120}
    "er*.state-space": {seconds: 200}
    "er*.vae-no-w": {seconds: 1000}
    "er*.vae": {seconds: 2200}
    "barghi.*": &excerpt {seconds: 20}
    "burke.*": *excerpt
    "dmel.*": *excerpt
