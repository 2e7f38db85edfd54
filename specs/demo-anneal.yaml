# The demo by the annealer, on a third of the paper's schedule. `anneal.as_published` gives the paper's form.
extends: demo.yaml
label: 1000 Genomes CEU, chromosome 20, 1-4 Mb, on a shortened schedule.
method: anneal
clean: true
data: {masking: half}
anneal: {iterations: 100, pretrain_sets: 3}
