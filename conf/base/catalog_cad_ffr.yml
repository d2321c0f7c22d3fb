coronary_trial:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.workflows.coronary.Trial
  path: ${_data}/07_model_output/${_study}/coronary_trial
  metadata: {kedro-viz: {layer: audit}}
