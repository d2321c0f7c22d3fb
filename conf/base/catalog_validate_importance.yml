known_problems:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.workflows.validation.Validation
  path: ${_data}/07_model_output/${_study}/known_problems
  metadata: {kedro-viz: {layer: audit}}
