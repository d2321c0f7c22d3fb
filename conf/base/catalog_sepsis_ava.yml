ava_networks:
  type: fusionlens.datasets.StepDataset
  holds: fusionlens.workflows.ava.Candidates
  path: ${oc.env:FUSIONLENS_DATA,data}/06_models/${runtime_params:study,sepsis}/ava_networks
  metadata: {kedro-viz: {layer: model}}

ava_comparison:
  type: fusionlens.datasets.StepDataset
  holds: fusionlens.workflows.ava.Comparison
  path: ${oc.env:FUSIONLENS_DATA,data}/07_model_output/${runtime_params:study,sepsis}/ava_comparison
  metadata: {kedro-viz: {layer: audit}}

ava_growth:
  type: fusionlens.datasets.StepDataset
  holds: fusionlens.workflows.ava.Growth
  path: ${oc.env:FUSIONLENS_DATA,data}/07_model_output/${runtime_params:study,sepsis}/ava_growth
  metadata: {kedro-viz: {layer: audit}}
