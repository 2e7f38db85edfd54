label: A tiny simulated experiment
simulate: {snps: 300, length: 1000000, individuals: 100, pool_individuals: 50, replicates: 3, targets: 2, ld_noise: 0.1,
           surviving: 0.9, generations: [0, 5, 10, 15, 20], oracle_runs: 2, export: true}
train_until: 15
ld: {window: 5, focal_snps: 20}
