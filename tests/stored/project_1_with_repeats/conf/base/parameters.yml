data: {path: data/01_raw/payments.csv, target: fraud}
objective: {type: cost_benefit, false_positive: -10, false_negative: -amount}
search: {n_iter: 1, cv: 2, n_jobs: 1, models: [lightgbm], spaces: {lightgbm: {n_estimators: 8, max_depth: 2}}}
split: {test_size: 0.25}
seed: 0
