data: {path: data/01_raw/payments.csv, target: status, positive: fraud}
objective: {type: cost_benefit, false_positive: -5, false_negative: -amount}
split: {test_size: 0.5}
search:
  n_iter: 1
  cv: 2
  n_jobs: 1
  max_models: 1
  models: [lightgbm]
  spaces: {lightgbm: {n_estimators: 20, num_leaves: 3}}
seed: 0
