# Set these with --params. Any other key overrides that setting of the study: --params=study=cad,training.max_epochs=5
study: synthetic
new: null  # the patients for `score` and `evaluate`
