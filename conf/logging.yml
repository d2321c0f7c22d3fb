version: 1
disable_existing_loggers: false

formatters:
  plain: {format: "%(asctime)s  %(message)s", datefmt: "%H:%M:%S"}

handlers:
  console: {class: logging.StreamHandler, formatter: plain, stream: "ext://sys.stdout"}

loggers:
  fusionlens: {level: INFO}
  # The runner's advice on resuming does not apply here: the same command reuses every finished step.
  kedro.runner: {level: ERROR}
  pydicom: {propagate: false}  # it quotes the values of odd headers, which can name a patient
  kedro_viz.integrations: {level: ERROR}
  distributed: {propagate: false}  # it sets its own level, and would report each worker's start and end

root: {level: WARNING, handlers: [console]}
