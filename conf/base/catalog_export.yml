# A row a case. Kedro-Viz would show the first rows, and `kedro viz build` would publish them, so its preview is off.
cohort_table:
  type: pandas.ParquetDataset
  filepath: ${_data}/03_primary/${_study}/cohort_table.parquet
  metadata: {kedro-viz: {layer: cohort, preview: false}}

metrics:
  type: json.JSONDataset
  filepath: ${_data}/08_reporting/${_study}/metrics.json
  metadata: {kedro-viz: {layer: export}}

# A folder of PNG files. Kedro-Viz previews each figure at its own question.
figures:
  type: matplotlib.MatplotlibDataset
  filepath: ${_data}/08_reporting/${_study}/figures
  overwrite: true
  save_args: {format: png, dpi: 200}
  metadata: {kedro-viz: {layer: export, preview: false}}
