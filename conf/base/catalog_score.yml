scores:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.scoring.Scores
  path: ${_data}/07_model_output/${_study}/scores
  metadata: {kedro-viz: {layer: audit}}

# The sums of every batch that was scored. Those of a small batch are patient data.
score_history:
  type: fusionlens.project.datasets.HistoryDataset
  path: ${_data}/07_model_output/${_study}/score_history/history.parquet
  metadata: {kedro-viz: {layer: report}}
