# A simulated problem whose true input importance is known. See docs/studies/synthetic.md.
title: Simulated problem with known importance

data:
  kind: synthetic
  problem: 7       # 1 to 10; in problem 7 each input is worth a quarter
  rows: 10000      # more rows extend the cohort and leave the earlier ones as they are
  download: false  # true: real CT crops from MedMNIST in place of drawn phantoms; or name their folder as `source`

inputs:
  image_1: {kind: image, size: 28, encoder: small_cnn}
  image_2: {kind: image, size: 28, encoder: small_cnn}
  independent: {kind: number, columns: [a1, a2, a3, a4, a5, a6, a7, a8, a9, a10]}
  correlated: {kind: number, columns: [b1, b2, b3, b4, b5, b6, b7, b8, b9, b10]}

audit: {papers: true}  # the published comparisons, in the appendix

training:
  learning_rate: 0.001
  max_epochs: 20
  patience: 5
