# Skin cancer from a smartphone photo and a short history, in PAD-UFES-20. See docs/studies/skin.md.
# kedro run --pipeline=rcc --params=study=skin,source=/data/pad_ufes_20
title: Skin cancer in PAD-UFES-20

data:
  kind: table
  table: metadata.csv
  id: img_id
  patient: patient_id
  label:
    column: diagnostic
    positive: [BCC, MEL, SCC]  # basal cell carcinoma, melanoma, squamous cell carcinoma
    negative: [ACK, NEV, SEK]  # actinic keratosis, naevus, seborrhoeic keratosis
    names: [benign, cancer]

# Sex, skin type, the diameters and the rest of the long questionnaire are left out. They are empty only for benign
# lesions, so their gaps give the diagnosis away.
inputs:
  photo:
    kind: image
    path: "**/{img_id:stem}.*"
    channels: 3
    encoder: resnet18.a1_in1k
    frozen: true
  age: {kind: number, unit: years}
  region: {kind: category}
  itch: {kind: category}
  grew: {kind: category}
  hurt: {kind: category}
  changed: {kind: category}
  bleed: {kind: category}
  elevation: {kind: category}

# The model is not given `fitspatrick`, the skin type. As a subgroup it shows who is served, and brings in the
# questionnaire's gaps, which the audit reports as a shortcut.
subgroups: [age, region, fitspatrick]
