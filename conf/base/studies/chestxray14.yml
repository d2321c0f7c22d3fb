# Cardiomegaly in NIH ChestX-ray14, and the worked example of a study on your own table and images.
# kedro run --pipeline=rcc --params=study=chestxray14,source=/data/nih
title: Cardiomegaly in NIH ChestX-ray14

data:
  kind: table
  table: Data_Entry_2017*.csv
  id: Image Index
  patient: Patient ID
  label:
    column: Finding Labels
    separator: "|"
    positive: Cardiomegaly

inputs:
  xray:
    kind: image
    path: "**/{Image Index:stem}.*"  # in any folder below the source, as PNG or JPEG
    encoder: densenet121.tv_in1k
    frozen: true
  age: {kind: number, column: Patient Age, unit: years}
  sex: {kind: category, column: [Patient Gender, Patient Sex]}  # NIH has renamed it
  view: {kind: category, column: View Position}

subgroups: [sex, age, view]
