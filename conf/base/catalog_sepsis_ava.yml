ava_networks:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.workflows.ava.Candidates
  path: ${_data}/06_models/${_study}/ava_networks
  metadata: {kedro-viz: {layer: model}}

ava_comparison:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.workflows.ava.ExplanationComparison
  path: ${_data}/07_model_output/${_study}/ava_comparison
  metadata: {kedro-viz: {layer: audit}}

ava_growth:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.workflows.ava.Growth
  path: ${_data}/07_model_output/${_study}/ava_growth
  metadata: {kedro-viz: {layer: audit}}
