# A small study on a short schedule, which `make verify` repeats.
model: ../models/const.yaml
simulate: {Ne: 12000, reco: 1.25e-8}
infer: [Ne]
fixed: {mut: 1.25e-8, reco: 1.25e-8}
study: {bases: 1e7, haplotypes: [64], seed: 1}
