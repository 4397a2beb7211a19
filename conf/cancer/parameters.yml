# XGBoost tuned on three metrics at once, on scikit-learn's breast cancer data.

data:
  example: breast_cancer
  target: diagnosis
  positive: malignant

objective:
  type: metrics
  targets: {roc_auc: 1, f1: 1, neg_log_loss: 0}

split:
  test_size: 0.25

search:
  models: [xgboost]
  n_iter: 100
  spaces:
    xgboost:
      max_depth: {randint: 10}
      n_estimators: {randint: 250}
      learning_rate: {quniform: [0.01, 0.5, 0.01]}
      gamma: {quniform: [0, 0.5, 0.01]}
      min_child_weight: {quniform: [1, 10, 1]}
      subsample: {quniform: [0.1, 1, 0.01]}
      colsample_bytree: {quniform: [0.1, 1, 0.01]}

seed: 0
