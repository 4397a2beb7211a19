# Which payments to check. The payments are synthetic: generated from a fixed seed.

data:
  example: synthetic_payments
  target: fraud
  id: payment
  time: paid_at
  entities: [card, terminal] # The models learn from each one's earlier payments.

objective:
  type: cost_benefit
  true_positive: -3 # A check costs $3, and stops a fraud.
  false_positive: -3
  false_negative: -amount

split:
  test_size: 0.25
  gap: 7D # A fraud takes a week to be reported.

search:
  n_iter: 24

report:
  currency: $
  segments: [channel, amount]

seed: 0
