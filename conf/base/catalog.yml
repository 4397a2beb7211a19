# ${globals:run} is the environment's name, so no environment overwrites another's results.
# ${globals:history} is a folder for this run alone, so no run destroys another's.
# ${globals:data}, objective, model, scoring and monitoring are those sections of the parameters.
# Kedro takes a key called `path` from the project's folder.
# AtomicDataset saves with the Kedro dataset that it names, and never leaves half a file. It takes
# that dataset's usual keys, such as `versioned`, `save_args` and `credentials`.

# To train on a query, drop `data.path`, install the `sql` extra, and put this in its place:
#   source_table: {type: pandas.SQLQueryDataset, sql: SELECT * FROM loans, credentials: db}
# with `db: {con: "sqlite:///loans.db"}` in conf/local/credentials.yml.
source_table:
  type: bottomline.pipelines.datasets.PathDataset
  path: ${globals:data.path,null}
  metadata: {kedro-viz: {layer: raw}}

test_file:
  type: bottomline.pipelines.datasets.PathDataset
  path: ${globals:data.test_path,null}
  metadata: {kedro-viz: {layer: raw}}

new_rows:
  type: bottomline.pipelines.datasets.PathDataset
  path: ${globals:scoring.path,null}
  metadata: {kedro-viz: {layer: raw}}

outcomes:
  type: bottomline.pipelines.datasets.PathDataset
  path: ${globals:monitoring.path,null}
  metadata: {kedro-viz: {layer: raw}}

model_file:
  type: bottomline.pipelines.datasets.PathDataset
  path: ${globals:model.path,null}
  metadata: {kedro-viz: {layer: raw}}

table:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.ParquetDataset
  filepath: data/03_primary/${globals:run}/table.parquet
  metadata: {kedro-viz: {layer: primary}}

table_record:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: json.JSONDataset
  filepath: data/03_primary/${globals:run}/table_record.json
  metadata: {kedro-viz: {layer: primary}}

train_rows:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.ParquetDataset
  filepath: data/05_model_input/${globals:run}/train_rows.parquet
  metadata: {kedro-viz: {layer: model_input}}

test_rows:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.ParquetDataset
  filepath: data/05_model_input/${globals:run}/test_rows.parquet
  metadata: {kedro-viz: {layer: model_input}}

split_record:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: json.JSONDataset
  filepath: data/05_model_input/${globals:run}/split_record.json
  metadata: {kedro-viz: {layer: model_input}}

journal:
  type: bottomline.pipelines.datasets.PathDataset
  path: data/06_models/${globals:run}/journal
  metadata: {kedro-viz: {layer: model_input}}

trials:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.CSVDataset
  filepath: data/06_models/${globals:run}/trials.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: models}}

out_of_fold:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.ParquetDataset
  filepath: data/06_models/${globals:run}/out_of_fold.parquet
  metadata: {kedro-viz: {layer: models}}

policy: &policy
  type: bottomline.pipelines.policies.PolicyDataset
  filepath: data/06_models/${globals:run}/policy
  history: {path: "${globals:history}"}
  objective: ${globals:objective}
  trust: ${globals:model.trust,false}
  metadata: {kedro-viz: {layer: models}}

# Repricing reads the policy and writes it again, and Kedro wants another name for each side.
saved_policy: *policy

ledger:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.CSVDataset
  filepath: data/07_model_output/${globals:run}/ledger.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: model_output}}

summary:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: json.JSONDataset
  filepath: data/07_model_output/${globals:run}/summary.json
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: model_output}}

report:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: text.TextDataset
  filepath: data/08_reporting/${globals:run}/report.html
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: reporting}}

model_card:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: text.TextDataset
  filepath: data/08_reporting/${globals:run}/model_card.html
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

"{name}_chart":
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: bottomline.pipelines.datasets.ChartDataset
  filepath: data/08_reporting/${globals:run}/charts/{name}.json
  metadata: {kedro-viz: {layer: reporting}}

# Each run adds a candidate. `bottomline promote` makes one live, and copies it to `released`.
registry:
  type: bottomline.pipelines.policies.RegistryDataset
  path: data/06_models/${globals:run}/registry
  released: {path: "data/06_models/${globals:run}/released"}
  name: ${globals:run}
  objective: ${globals:objective}
  trust: ${globals:model.trust,false}
  metadata: {kedro-viz: {layer: models}}

# The name of the latest run's candidate.
candidate:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: text.TextDataset
  filepath: data/06_models/${globals:run}/candidate.txt
  metadata: {kedro-viz: {layer: deployment}}

other_policy:
  type: bottomline.pipelines.policies.OtherPolicyDataset
  path: ${globals:scoring.policy,null}
  objective: ${globals:objective}
  trust: ${globals:scoring.trust,false}
  metadata: {kedro-viz: {layer: models}}

# To write the decisions to a database, install the `sql` extra, and put this in its place:
#   decisions: {type: pandas.SQLTableDataset, table_name: decisions, credentials: db}
decisions:
  type: bottomline.pipelines.datasets.DecisionsDataset
  filepath: data/07_model_output/${globals:run}/monitoring.json
  decisions: decisions.csv
  format: ${globals:scoring.format,csv}
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

# Scoring adds to this, and training checks its table against it.
decision_log:
  type: bottomline.pipelines.policies.DecisionLogDataset
  path: data/07_model_output/${globals:run}/decision_log
  metadata: {kedro-viz: {layer: raw}}

monitoring_ledger:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.CSVDataset
  filepath: data/07_model_output/${globals:run}/monitoring_ledger.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

monitoring_summary:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: json.JSONDataset
  filepath: data/07_model_output/${globals:run}/monitoring_summary.json
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

# The rows of the scoring runs that explored, with their outcomes. It is a table to train on.
experiment:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.ParquetDataset
  filepath: data/07_model_output/${globals:run}/experiment.parquet
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

# The training table with the logged decisions and their outcomes. `data.path` may name it, so a
# run that has no table leaves it alone.
next_table:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.ParquetDataset
  skip_empty: true
  filepath: data/07_model_output/${globals:run}/next_table.parquet
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

monitoring_page:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: text.TextDataset
  filepath: data/08_reporting/${globals:run}/monitoring.html
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}

backtest_ledger:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: pandas.CSVDataset
  filepath: data/07_model_output/${globals:run}/backtest_ledger.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: model_output}}

backtest_summary:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: json.JSONDataset
  filepath: data/07_model_output/${globals:run}/backtest_summary.json
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: model_output}}

backtest_page:
  type: bottomline.pipelines.datasets.AtomicDataset
  dataset: text.TextDataset
  filepath: data/08_reporting/${globals:run}/backtest.html
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: reporting}}
