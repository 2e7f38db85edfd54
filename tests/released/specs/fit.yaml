model: model.yaml
simulate: {Ne: 7000}
study: {bases: 3e6, contig_bases: 2.5e5, haplotypes: [12], seed: 1}
fixed: {mut: 1.25e-8, reco: 1.25e-8}
evaluation_windows: 100
device: cpu
match: {effort: 0.5, verdict_batches: 10}
anneal: {iterations: 3, batches: 5, pretrain_sets: 1, pretrain_batches: 10, held_out: 0.5}
