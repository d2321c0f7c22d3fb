"""The model that a study gets when it describes no network: a penalised additive model, and interactions on trial."""
