# Every step keeps its versions below its `path`, each in a folder named by its fingerprint.
_data: ${oc.env:FUSIONLENS_DATA,data}
_study: ${runtime_params:study,synthetic}

study:
  type: fusionlens.project.datasets.StudyDataset
  name: ${_study}
  metadata: {kedro-viz: {layer: study}}

# The run's own settings, for the pipelines that take the others from a stored model.
overrides:
  type: fusionlens.project.datasets.OverridesDataset
  metadata: {kedro-viz: {layer: study}}

source_rows:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.cohort.SourceRows
  path: ${_data}/02_intermediate/${_study}/source_rows
  metadata: {kedro-viz: {layer: source}}

images:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.cohort.DecodedInputs
  path: ${_data}/02_intermediate/${_study}/images
  metadata: {kedro-viz: {layer: source}}

cohort:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.cohort.Cohort
  path: ${_data}/03_primary/${_study}/cohort
  metadata: {kedro-viz: {layer: cohort}}

frozen_features:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.models.FrozenFeatures
  path: ${_data}/04_feature/${_study}/frozen_features
  metadata: {kedro-viz: {layer: model}}

model:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.models.Model
  path: ${_data}/06_models/${_study}/model
  metadata: {kedro-viz: {layer: model}}

fusion_features:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.models.EncodedCohort
  path: ${_data}/04_feature/${_study}/fusion_features
  metadata: {kedro-viz: {layer: model}}

fold_plan:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.auditing.plan.FoldPlan
  path: ${_data}/03_primary/${_study}/fold_plan
  metadata: {kedro-viz: {layer: model}}

refits:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.auditing.refits.Refits
  path: ${_data}/04_feature/${_study}/refits
  metadata: {kedro-viz: {layer: model}}

baseline_outputs:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.auditing.baselines.Baselines
  path: ${_data}/07_model_output/${_study}/baseline_outputs
  metadata: {kedro-viz: {layer: model}}

# Stands for one entry for each question: performance, importance, missing_input_losses, reliability and any other.
answers:
  type: fusionlens.project.datasets.AnswerDataset
  path: ${_data}/07_model_output/${_study}/{answer}
  metadata: {kedro-viz: {layer: audit}}

mean_heat_maps:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.heat_maps.means.CohortMeans
  path: ${_data}/07_model_output/${_study}/mean_heat_maps
  metadata: {kedro-viz: {layer: audit}}

audited_model:
  type: fusionlens.project.datasets.StepDataset
  holds: fusionlens.auditing.stored.StoredAudit
  path: ${_data}/06_models/${_study}/audited_model
  metadata: {kedro-viz: {layer: audit}}

# The champion, else the last finished audit.
model_in_use:
  type: fusionlens.project.datasets.ModelInUseDataset
  study: ${_study}
  path: ${_data}
  metadata: {kedro-viz: {layer: audit}}

# Aggregates only: these go to MLflow.
"{pipeline}_report":
  type: fusionlens.project.datasets.ReportDataset
  path: ${_data}/08_reporting/${_study}/{pipeline}
  metadata: {kedro-viz: {layer: report}}

# Pages and tables about single patients: these never leave the data folder.
rcc_patients:
  type: fusionlens.project.datasets.PatientFilesDataset
  path: ${_data}/07_model_output/${_study}/rcc
  metadata: {kedro-viz: {layer: report}}

score_patients:
  type: fusionlens.project.datasets.PatientFilesDataset
  path: ${_data}/07_model_output/${_study}/score
  metadata: {kedro-viz: {layer: report}}

sepsis_ava_patients:
  type: fusionlens.project.datasets.PatientFilesDataset
  path: ${_data}/07_model_output/${_study}/sepsis_ava
  metadata: {kedro-viz: {layer: report}}
