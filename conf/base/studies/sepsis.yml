# Sepsis from the first day in intensive care. See docs/studies/sepsis.md.
# `source` is MIMIC-III, MIMIC-IV or PhysioNet 2019; with none, the stays are simulated.
title: Sepsis from the first day in intensive care

data:
  kind: icu
  hours: 24        # the window, from ICU admission
  label: explicit  # for MIMIC: explicit, angus, or sepsis3 with `sepsis3: <your table>`

# Each source gives the inputs that it has. Whether a test was ordered says much, so most gaps are marked.
# Ranks tame skewed values, and tell the model how far from the middle each one lies, on either side.
inputs:
  # The 17 features of SAPS II
  glasgow_coma_scale: {kind: number}
  systolic_pressure: {kind: number, columns: [min, max], unit: mmHg, scaling: rank}
  heart_rate: {kind: number, columns: [min, max], unit: /min, scaling: rank}
  temperature: {kind: number, columns: [min, max], unit: °C, scaling: rank}
  pao2_fio2: {kind: number, unit: mmHg, scaling: rank, mark_absent: true}
  urine_output: {kind: number, unit: mL, scaling: rank, mark_absent: true}
  urea_nitrogen: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  white_cells: {kind: number, columns: [min, max], unit: 1000/µL, scaling: rank, mark_absent: true}
  bicarbonate: {kind: number, columns: [min, max], unit: mEq/L, scaling: rank, mark_absent: true}
  sodium: {kind: number, columns: [min, max], unit: mEq/L, scaling: rank, mark_absent: true}
  potassium: {kind: number, columns: [min, max], unit: mEq/L, scaling: rank, mark_absent: true}
  bilirubin: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  age: {kind: number, unit: years, scaling: rank}
  aids: {kind: category}
  haematologic_malignancy: {kind: category}
  metastatic_cancer: {kind: category}
  admission_type: {kind: category}
  # PhysioNet 2019 only
  mean_pressure: {kind: number, columns: [min, max], unit: mmHg, scaling: rank}
  diastolic_pressure: {kind: number, columns: [min, max], unit: mmHg, scaling: rank}
  respiratory_rate: {kind: number, columns: [min, max], unit: /min, scaling: rank}
  pulse_oximetry: {kind: number, columns: [min, max], unit: "%", scaling: rank}
  end_tidal_co2: {kind: number, columns: [min, max], unit: mmHg, scaling: rank, mark_absent: true}
  fio2: {kind: number, columns: [min, max], unit: "%", scaling: rank, mark_absent: true}
  ph: {kind: number, columns: [min, max], scaling: rank, mark_absent: true}
  paco2: {kind: number, columns: [min, max], unit: mmHg, scaling: rank, mark_absent: true}
  arterial_saturation: {kind: number, columns: [min, max], unit: "%", scaling: rank, mark_absent: true}
  base_excess: {kind: number, columns: [min, max], unit: mmol/L, scaling: rank, mark_absent: true}
  lactate: {kind: number, columns: [min, max], unit: mmol/L, scaling: rank, mark_absent: true}
  creatinine: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  chloride: {kind: number, columns: [min, max], unit: mmol/L, scaling: rank, mark_absent: true}
  calcium: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  ionised_calcium: {kind: number, columns: [min, max], unit: mmol/L, scaling: rank, mark_absent: true}
  magnesium: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  phosphate: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  glucose: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  ast: {kind: number, columns: [min, max], unit: IU/L, scaling: rank, mark_absent: true}
  alkaline_phosphatase: {kind: number, columns: [min, max], unit: IU/L, scaling: rank, mark_absent: true}
  direct_bilirubin: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  troponin: {kind: number, columns: [min, max], unit: ng/mL, scaling: rank, mark_absent: true}
  haematocrit: {kind: number, columns: [min, max], unit: "%", scaling: rank, mark_absent: true}
  haemoglobin: {kind: number, columns: [min, max], unit: g/dL, scaling: rank, mark_absent: true}
  platelets: {kind: number, columns: [min, max], unit: 1000/µL, scaling: rank, mark_absent: true}
  ptt: {kind: number, columns: [min, max], unit: s, scaling: rank, mark_absent: true}
  fibrinogen: {kind: number, columns: [min, max], unit: mg/dL, scaling: rank, mark_absent: true}
  hours_before_icu: {kind: number, unit: h, scaling: rank}

subgroups: [sex, age]

# `sepsis_ava` trains six networks: one, two or three layers of this width, with each activation.
audit: {folds: 0, papers: true}  # one split, and the comparisons, as published

network:
  hidden: [24]
  dropout: 0.3

training:
  learning_rate: 0.003
  weight_decay: 1.0
  batch_size: 256
  max_epochs: 60
  patience: 8
