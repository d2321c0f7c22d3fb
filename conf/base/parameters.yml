# A key of a study overrides that setting, here or with --params=study=cad,training.max_epochs=5
# Any other key is an ordinary Kedro parameter.
study: synthetic
new: null  # the patients for `score` and `evaluate`
