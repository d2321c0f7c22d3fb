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
  independent: {kind: number, columns: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
  correlated: {kind: number, columns: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}

training:
  learning_rate: 0.001
  max_epochs: 20
  patience: 5
