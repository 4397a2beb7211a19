version: 1
disable_existing_loggers: false

handlers:
  console:
    class: logging.StreamHandler
    stream: ext://sys.stderr

loggers:
  bottomline: {level: INFO}
  # Set this to INFO to follow each node and dataset.
  kedro: {level: WARNING}
  # These two only repeat an error that the run ends on.
  kedro.pipeline.node: {level: CRITICAL}
  kedro.runner: {level: CRITICAL}

root:
  handlers: [console]
