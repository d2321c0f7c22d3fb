# Breast cancer from a subtraction MIP and four clinical inputs (Azmat 2023, after Holste et al. 2021).
# kedro run --pipeline=rcc --params=study=breast,source=/data/breast
title: Breast cancer in contrast-enhanced MRI

data:
  kind: breast
  patient: patient
  side: side
  label: {column: malignant, names: [benign, malignant]}

inputs:
  mip:
    kind: image
    column: exam  # a folder of DICOM or NIfTI files, a 4-D NIfTI file, or a ready-made MIP
    encoder: resnet50
    pretrained: false
    fit: crop  # as published; a MIP is square already
  age: {kind: number, unit: years}
  max_intensity: {kind: number}  # measured on the MIP, before clipping
  density: {kind: category}
  indication: {kind: category}

subgroups: [age, density, indication]
split: {validation: 0.095, test: 0.295}

audit: {folds: 0, papers: true}  # one split, and the comparisons, as published

training:
  learning_rate: 1.0e-4
  batch_size: 32
  max_epochs: 200
  patience: 20
  monitor: auroc
