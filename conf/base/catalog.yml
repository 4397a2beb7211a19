# ${globals:run} is the environment's name, so no environment overwrites another's results.
# ${globals:data} and ${globals:scoring} are those sections of the parameters.

source_table:
  type: bottomline.pipelines.datasets.SourceDataset
  data: ${globals:data}
  metadata: {kedro-viz: {layer: raw}}

new_rows:
  type: bottomline.pipelines.datasets.NewRowsDataset
  data: ${globals:data}
  scoring: ${globals:scoring}
  metadata: {kedro-viz: {layer: raw}}

table:
  type: pandas.ParquetDataset
  filepath: data/03_primary/${globals:run}/table.parquet
  metadata: {kedro-viz: {layer: primary}}

table_record:
  type: json.JSONDataset
  filepath: data/03_primary/${globals:run}/table_record.json
  metadata: {kedro-viz: {layer: primary}}

train_rows:
  type: pandas.ParquetDataset
  filepath: data/05_model_input/${globals:run}/train_rows.parquet
  metadata: {kedro-viz: {layer: model_input}}

test_rows:
  type: pandas.ParquetDataset
  filepath: data/05_model_input/${globals:run}/test_rows.parquet
  metadata: {kedro-viz: {layer: model_input}}

split_record:
  type: json.JSONDataset
  filepath: data/05_model_input/${globals:run}/split_record.json
  metadata: {kedro-viz: {layer: model_input}}

journal:
  type: bottomline.pipelines.datasets.JournalDataset
  filepath: data/06_models/${globals:run}/journal
  metadata: {kedro-viz: {layer: model_input}}

policy: &policy
  type: bottomline.pipelines.datasets.PolicyDataset
  filepath: data/06_models/${globals:run}/policy
  metadata: {kedro-viz: {layer: models}}

trials:
  type: bottomline.pipelines.datasets.SpreadsheetDataset
  filepath: data/06_models/${globals:run}/trials.csv
  metadata: {kedro-viz: {layer: models}}

search_record: &search_record
  type: json.JSONDataset
  filepath: data/06_models/${globals:run}/search_record.json
  metadata: {kedro-viz: {layer: models}}

out_of_fold:
  type: pandas.ParquetDataset
  filepath: data/06_models/${globals:run}/out_of_fold.parquet
  metadata: {kedro-viz: {layer: models}}

# Repricing reads these two and writes them again, and Kedro wants another name for each side.
saved_policy: *policy
saved_record: *search_record

decisions:
  type: bottomline.pipelines.datasets.SpreadsheetDataset
  filepath: data/07_model_output/${globals:run}/decisions.csv
  load_args: {dtype: str, keep_default_na: false}
  metadata: {kedro-viz: {layer: model_output}}

ledger:
  type: bottomline.pipelines.datasets.SpreadsheetDataset
  filepath: data/07_model_output/${globals:run}/ledger.csv
  metadata: {kedro-viz: {layer: model_output}}

summary:
  type: json.JSONDataset
  filepath: data/07_model_output/${globals:run}/summary.json
  metadata: {kedro-viz: {layer: model_output}}

report:
  type: text.TextDataset
  filepath: data/08_reporting/${globals:run}/report.html
  fs_args: {open_args_save: {mode: w, encoding: utf-8}, open_args_load: {mode: r, encoding: utf-8}}
  metadata: {kedro-viz: {layer: reporting}}
