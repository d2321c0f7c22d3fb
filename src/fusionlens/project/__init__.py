"""The Kedro glue: steps, datasets, configuration, hooks, the session and the `run` command."""
