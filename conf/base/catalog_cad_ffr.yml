coronary_trial:
  type: fusionlens.datasets.StepDataset
  holds: fusionlens.workflows.coronary.Trial
  path: ${oc.env:FUSIONLENS_DATA,data}/07_model_output/${runtime_params:study,synthetic}/coronary_trial
  metadata: {kedro-viz: {layer: audit}}
