known_problems:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.workflows.validation.Validation
  path: ${oc.env:FUSIONLENS_DATA,data}/07_model_output/${runtime_params:study,synthetic}/known_problems
  metadata: {kedro-viz: {layer: audit}}
