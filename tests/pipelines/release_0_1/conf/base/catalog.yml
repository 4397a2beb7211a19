# ${globals:run} is the environment's name, so no environment overwrites another's results.
# ${globals:history} is a folder for this run alone, so no run destroys another's.
# ${globals:data}, objective and scoring are those sections of the parameters.
# Kedro takes a key called `path` from the project's folder.

# To train on a query, drop `data.path`, install the `sql` extra, and put this in its place:
#   source_table: {type: pandas.SQLQueryDataset, sql: SELECT * FROM loans, credentials: db}
# with `db: {con: "sqlite:///loans.db"}` in conf/local/credentials.yml.
source_table:
  type: bottomline.pipelines.datasets.SourceDataset
  data: ${globals:data}
  metadata: {kedro-viz: {layer: raw}}

test_file:
  type: bottomline.pipelines.datasets.TestFileDataset
  data: ${globals:data}
  file: {path: "${globals:data.test_path,null}"}
  metadata: {kedro-viz: {layer: raw}}

new_rows:
  type: bottomline.pipelines.datasets.NewRowsDataset
  data: ${globals:data}
  file: {path: "${globals:scoring.path,null}"}
  metadata: {kedro-viz: {layer: raw}}

table:
  type: bottomline.pipelines.results.ParquetDataset
  filepath: data/03_primary/${globals:run}/table.parquet
  metadata: {kedro-viz: {layer: primary}}

table_record:
  type: bottomline.pipelines.results.JSONDataset
  filepath: data/03_primary/${globals:run}/table_record.json
  metadata: {kedro-viz: {layer: primary}}

train_rows:
  type: bottomline.pipelines.results.ParquetDataset
  filepath: data/05_model_input/${globals:run}/train_rows.parquet
  metadata: {kedro-viz: {layer: model_input}}

test_rows:
  type: bottomline.pipelines.results.ParquetDataset
  filepath: data/05_model_input/${globals:run}/test_rows.parquet
  metadata: {kedro-viz: {layer: model_input}}

split_record:
  type: bottomline.pipelines.results.JSONDataset
  filepath: data/05_model_input/${globals:run}/split_record.json
  metadata: {kedro-viz: {layer: model_input}}

configuration:
  type: MemoryDataset
  copy_mode: assign
  metadata: {kedro-viz: {layer: model_input}}

journal:
  type: bottomline.pipelines.datasets.JournalDataset
  filepath: data/06_models/${globals:run}/journal
  metadata: {kedro-viz: {layer: model_input}}

trials:
  type: bottomline.pipelines.results.SpreadsheetDataset
  filepath: data/06_models/${globals:run}/trials.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: models}}

out_of_fold:
  type: bottomline.pipelines.results.ParquetDataset
  filepath: data/06_models/${globals:run}/out_of_fold.parquet
  metadata: {kedro-viz: {layer: models}}

policy: &policy
  type: bottomline.pipelines.results.PolicyDataset
  filepath: data/06_models/${globals:run}/policy
  history: {path: "${globals:history}"}
  objective: ${globals:objective}
  metadata: {kedro-viz: {layer: models}}

# Repricing reads the policy and writes it again, and Kedro wants another name for each side.
saved_policy: *policy

ledger:
  type: bottomline.pipelines.results.SpreadsheetDataset
  filepath: data/07_model_output/${globals:run}/ledger.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: model_output}}

summary:
  type: bottomline.pipelines.results.JSONDataset
  filepath: data/07_model_output/${globals:run}/summary.json
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: model_output}}

report:
  type: bottomline.pipelines.results.PageDataset
  filepath: data/08_reporting/${globals:run}/report.html
  history: {path: "${globals:history}"}
  fs_args: {open_args_load: {mode: r, encoding: utf-8}}
  metadata: {kedro-viz: {layer: reporting}}

"{name}_chart":
  type: bottomline.pipelines.results.ChartDataset
  filepath: data/08_reporting/${globals:run}/charts/{name}.json
  metadata: {kedro-viz: {layer: reporting}}

# What scoring decides by. A policy gets here last, once it has been tested and reported on.
released_policy:
  type: bottomline.pipelines.results.PolicyDataset
  filepath: data/06_models/${globals:run}/released
  instead: {path: "${globals:scoring.policy,null}"}
  objective: ${globals:objective}
  metadata: {kedro-viz: {layer: deployment}}

decisions:
  type: bottomline.pipelines.results.DecisionsDataset
  filepath: data/07_model_output/${globals:run}/monitoring.json
  decisions: decisions.csv
  history: {path: "${globals:history}"}
  metadata: {kedro-viz: {layer: deployment}}
