data: {sync: ../forecast/reads.sync.gz, design: ../forecast/design.tsv}
train_until: 15
method: wright-fisher
