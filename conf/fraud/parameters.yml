# Which payments to decline. The transactions are synthetic: generated from a fixed seed.

data:
  example: synthetic_fraud
  target: fraud
  id: transaction

objective:
  type: fraud_cost
  retry_percentage: 0.5
  interchange_fee: 0.02
  fraud_payout_percentage: 1.0
  amount_col: amount

split:
  test_size: 0.25

search:
  n_iter: 24

report:
  currency: $
  segments: [shop, amount]

seed: 0
