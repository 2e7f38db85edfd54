# The demo by the paper's own method, on a third of its schedule.
extends: demo.yaml
label: 1000 Genomes CEU, chromosome 20, 1-4 Mb, on a shortened schedule.
method: anneal
clean: true
data: {masking: half}
anneal: {iterations: 100, pretrain_sets: 3}
