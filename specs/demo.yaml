# A size change and recent growth, fitted to the bundled example.
label: 1000 Genomes CEU, chromosome 20, 1-4 Mb. This is a thousandth of the genome, so the intervals are wide.
model: exp
data:
  vcf: ../data/example/ceu_chr20.vcf.gz
  haplotypes: {CEU: all}
  genetic_map: ../data/example/chr20.map.txt.gz
fixed: {mut: 1.25e-8}
