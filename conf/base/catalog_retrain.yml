model_registry:
  type: fusionlens.project.datasets.RegistryDataset
  study: ${_study}
  path: ${_data}
  metadata: {kedro-viz: {layer: study}}

content_digest:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.retraining.material.Material
  path: ${_data}/03_primary/${_study}/content_digest
  metadata: {kedro-viz: {layer: cohort}}

comparison:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.retraining.comparison.Comparison
  path: ${_data}/07_model_output/${_study}/comparison
  metadata: {kedro-viz: {layer: audit}}
