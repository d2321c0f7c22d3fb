# Cardiomegaly from a chest X-ray and five demographics (Azmat 2023), on MIMIC-CXR-JPG with MIMIC-IV.
# kedro run --pipeline=rcc --params=study=cardiomegaly,source=/data/physionet
title: Cardiomegaly in MIMIC-CXR

data:
  kind: mimic_cxr
  finding: Cardiomegaly
  views: [PA]
  uncertain: exclude
  unmentioned: exclude

inputs:
  xray:
    kind: image
    encoder: torchxrayvision:densenet121-res224-chex  # or a timm backbone, such as densenet121.tv_in1k
    frozen: true
    fit: crop  # as published
  age: {kind: number, unit: years}
  gender: {kind: category}
  insurance: {kind: category}
  marital_status: {kind: category}
  ethnicity: {kind: category}

subgroups: [gender, age, ethnicity, insurance]

audit: {folds: 0, papers: true}  # one split, and the comparisons, as published

training:
  learning_rate: 1.0e-4
  max_epochs: 200
  patience: 20
  monitor: auroc
