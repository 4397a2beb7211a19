"""The Kedro shell: parameters, datasets, hooks, and a package of thin nodes for each pipeline."""
