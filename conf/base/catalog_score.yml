scores:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.scoring.Scores
  path: ${_data}/07_model_output/${_study}/scores
  metadata: {kedro-viz: {layer: audit}}
