# A virtual trial of coronary stenoses. See docs/studies/cad.md.
title: Coronary virtual trial

# source: my_results.csv   # your own CFD or catheter results, in place of the solver

data:
  kind: coronary
  # The reference patients are every combination of these three lists.
  flows_m_s: [0.040, 0.080, 0.120, 0.161]
  diameter_ratios: [0.25, 0.275, 0.30, 0.35, 0.45]
  stenosis_lengths_mm: [5, 10, 15]
  artery_diameter_mm: 4.6
  physiology:
    aortic_pressure_mmhg: 100
    upstream_length_mm: 20
    normal_flow_m_s: 0.080
  population: 10000
  prevalence: 0.63
  noise: 0.10

inputs:
  flow: {kind: number, unit: m/s}
  stenosis_diameter: {kind: number, unit: mm}
  artery_diameter: {kind: number, unit: mm}
  stenosis_length: {kind: number, unit: mm}
  percent_stenosis: {kind: number}   # 1 - stenosis_diameter / artery_diameter

audit: {folds: 0, papers: true}  # one split, and the comparisons, as published

training:
  max_epochs: 60
  patience: 8

pipelines:
  cad_ffr:
    noise_levels: [0.05, 0.10, 0.20]
