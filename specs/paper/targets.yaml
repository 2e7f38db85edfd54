# Every result, and the runs that it is drawn from. A run is named EXPERIMENT.METHOD; profiles.yaml sizes it.

# An experiment with `haplotypes` runs on 1000 Genomes data. Without the data it runs on a stand-in, simulated
# from the published estimates of `stand_in` (by default its own). `weight` scales the profile's cost.
experiments:
  im: {spec: im.yaml}
  im-mut: {spec: im-mut.yaml, weight: 1.3}
  # A short annealed run for `make verify`.
  const-small: {spec: const-small.yaml}
  const-yri: {spec: const.yaml, haplotypes: {YRI: 198}, stand_in: exp-yri}
  const-ceu: {spec: const.yaml, haplotypes: {CEU: 198}, stand_in: exp-ceu}
  const-chb: {spec: const.yaml, haplotypes: {CHB: 198}, stand_in: exp-chb}
  exp-yri: {spec: exp.yaml, haplotypes: {YRI: 198}}
  exp-ceu: {spec: exp.yaml, haplotypes: {CEU: 198}}
  exp-chb: {spec: exp.yaml, haplotypes: {CHB: 198}}
  ooa2-yri-ceu: {spec: ooa2.yaml, haplotypes: {YRI: 98, CEU: 98}, weight: 1.2}
  ooa2-yri-chb: {spec: ooa2.yaml, haplotypes: {YRI: 98, CHB: 98}, weight: 1.2}
  post-ceu-chb: {spec: post.yaml, haplotypes: {CEU: 98, CHB: 98}, weight: 1.2}
  ooa3: {spec: ooa3.yaml, haplotypes: {YRI: 66, CEU: 66, CHB: 66}, weight: 2}
  # Every combination in `grid` is a data set.
  er:
    spec: ../er/quick.yaml
    grid: {simulate.targets: [10, 25, 50], simulate.ld_noise: [0, 0.04, 0.08, 0.12]}
  er-msprime:
    spec: ../er/quick.yaml
    grid: {simulate.targets: [10, 25, 50], simulate.ld_noise: [0], simulate.founders: [msprime]}
  er-one:
    spec: ../er/quick.yaml
    grid: {simulate.targets: [10], simulate.ld_noise: [0]}
  # The VAE by the length of its training, in the paper's form and in that of its authors' code.
  training:
    spec: ../er/quick.yaml
    grid: &training {simulate.targets: [50], simulate.ld_noise: [0, 0.04], vae.steps: [600, 4800, 19200], vae.passes: [1000]}
  training-authors:
    spec: ../er/authors.yaml
    grid: *training
  # Real Pool-Seq excerpts. They are left out unless DATA holds their `files`.
  barghi:
    spec: ../er/barghi.yaml
    files: {data.sync: barghi_2L_100.sync, data.design: barghi_2L_100.design.tsv}
  burke:
    spec: ../er/burke.yaml
    files: {data.sync: burke_chrI_1000.ATcoded.sync.gz, data.design: burke_chrI_1000.design.tsv}
  dmel:
    spec: ../er/dmel.yaml
    files: {data.sync: dmelER.sync.gz, data.design: dmelER.design.tsv}

# `draw` names a function of popgen/paper_draw.py's DRAWINGS. The method `fastsimcoal` simulates from that
# program's published estimates; `moments` is a live fit of the joint frequency spectrum.
targets:
  fig3:
    title: "Wang et al., Figure 3: the models"
    draw: models
    models: [../models/im.yaml, ../models/exp.yaml, ../models/ooa2.yaml, ../models/post.yaml]
  fig4:
    title: "Wang et al., Figure 4: annealing on simulated data"
    draw: annealing
    runs: [im.anneal]
  fig5:
    title: "Wang et al., Figure 5: the fit beside its simulated training data"
    draw: statistics
    runs: [im.anneal]
  fig6:
    title: "Wang et al., Figure 6: the frequency spectrum under the peers' estimates"
    draw: spectra
    runs: [im.fastsimcoal, im.moments]
  fig7:
    title: "Wang et al., Figure 7: YRI and CHB under a constant size and under growth"
    draw: statistics
    runs: [const-yri.anneal, exp-yri.anneal, const-chb.anneal, exp-chb.anneal]
  fig8:
    title: "Wang et al., Figure 8: the discriminator's accuracy"
    draw: accuracies
    runs: [const-yri.anneal, const-ceu.anneal, const-chb.anneal, exp-yri.anneal, exp-ceu.anneal, exp-chb.anneal,
           ooa2-yri-ceu.anneal, ooa2-yri-chb.anneal, post-ceu-chb.anneal]
  fig9:
    title: "Wang et al., Figure 9: YRI and CEU, out of Africa"
    draw: statistics
    runs: [ooa2-yri-ceu.anneal]
  fig10:
    title: "Wang et al., Figure 10: YRI and CEU under the peers' estimates"
    draw: statistics
    runs: [ooa2-yri-ceu.fastsimcoal, ooa2-yri-ceu.moments]
  table2:
    title: "Wang et al., Table 2: the simulation study"
    draw: estimates
    runs: [im.anneal, im.match, im.moments]
  table3:
    title: "Wang et al., Table 3: one population"
    draw: estimates
    runs: [exp-yri.anneal, exp-yri.match, exp-ceu.anneal, exp-ceu.match, exp-chb.anneal, exp-chb.match,
           const-yri.anneal, const-yri.match, const-ceu.anneal, const-ceu.match, const-chb.anneal, const-chb.match]
  table4:
    title: "Wang et al., Table 4: two populations"
    draw: estimates
    runs: [ooa2-yri-ceu.anneal, ooa2-yri-ceu.match, ooa2-yri-ceu.moments, ooa2-yri-chb.anneal, ooa2-yri-chb.match,
           post-ceu-chb.anneal, post-ceu-chb.match]
  fig-s2:
    title: "Wang et al., Figure S2: inferring the mutation rate"
    draw: annealing
    runs: [im-mut.anneal]
  fig-s3:
    title: "Wang et al., Figure S3: CEU under a constant size and under growth"
    draw: statistics
    runs: [const-ceu.anneal, exp-ceu.anneal]
  fig-s4:
    title: "Wang et al., Figures S4 and S6: YRI and CHB, out of Africa"
    draw: statistics
    runs: [ooa2-yri-chb.anneal, ooa2-yri-chb.fastsimcoal]
  fig-s5:
    title: "Wang et al., Figures S5 and S7: the split of CEU and CHB"
    draw: statistics
    runs: [post-ceu-chb.anneal, post-ceu-chb.fastsimcoal]
  fig-s8:
    title: "Wang et al., Figure S8: three populations"
    draw: statistics
    runs: [ooa3.anneal]
  table-s8:
    title: "Wang et al., Figure S8: the estimates for three populations"
    draw: estimates
    runs: [ooa3.anneal, ooa3.match]
  fig-methods:
    title: "Feature matching, the annealer and moments on Table 2's setting"
    draw: errors
    runs: [im.match, im.moments, im.anneal]
  fig-intervals:
    title: "Feature matching on 1000 Genomes data, beside the annealer and the paper"
    draw: intervals
    runs: [exp-yri.match, exp-yri.anneal, exp-ceu.match, exp-ceu.anneal, exp-chb.match, exp-chb.anneal,
           ooa2-yri-ceu.match, ooa2-yri-ceu.anneal, ooa2-yri-chb.match, ooa2-yri-chb.anneal,
           post-ceu-chb.match, post-ceu-chb.anneal]
  er-fig1:
    title: "Siekiera et al., Figure 1: a selected SNP and its neighbours"
    draw: er-fig1
    runs: [er-one.wright-fisher]
  er-fig3:
    title: "Siekiera et al., Figure 3: the simulated data sets"
    draw: er-fig3
    runs: [er.wright-fisher]
  er-fig4:
    title: "Siekiera et al., Figure 4: forecasts of the VAE and of Wright-Fisher"
    draw: er-fig4
    runs: [er.wright-fisher, er.vae-no-w, er.vae]
  er-fig5:
    title: "Siekiera et al., Figure 5: estimates of linkage disequilibrium"
    draw: er-fig5
    runs: [er.vae, er.state-space]
  er-methods:
    title: "The state-space forecaster beside the VAE and Wright-Fisher"
    draw: er-compare
    runs: [er.wright-fisher, er.vae-no-w, er.vae, er.state-space,
           er-msprime.wright-fisher, er-msprime.vae-no-w, er-msprime.vae, er-msprime.state-space,
           barghi.wright-fisher, barghi.vae-no-w, barghi.vae, barghi.state-space,
           burke.wright-fisher, burke.vae-no-w, burke.vae, burke.state-space,
           dmel.wright-fisher, dmel.state-space]
  er-table-training:
    title: "Siekiera et al.: the VAE by the length of its training"
    draw: er-training
    runs: [training.wright-fisher, training.vae, training-authors.vae]
  # `make verify` repeats these runs, and takes its tolerances from this table.
  table-spread:
    title: "The spread between seeds"
    draw: spread
    runs: [im.match, const-small.anneal, er-one.wright-fisher, er-one.state-space, er-one.vae]
