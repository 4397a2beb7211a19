# Which payments to decline. The payments are synthetic: generated from a fixed seed.

data:
  example: synthetic_payments
  target: fraud
  id: payment
  time: paid_at
  entities: [card, terminal] # The models learn from each one's earlier payments.

objective:
  type: fraud_cost
  retry_percentage: 0.5
  interchange_fee: 0.02
  fraud_payout_percentage: 1.0
  amount_col: amount

split:
  test_size: 0.25
  gap: 7D # A fraud takes a week to be reported.

search:
  n_iter: 24

report:
  currency: $
  segments: [channel, amount]

seed: 0
