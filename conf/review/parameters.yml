# Approve, review or decline each payment, with analysts for 2% of them.
# The transactions are synthetic: generated from a fixed seed.

data:
  example: synthetic_fraud
  target: fraud
  id: transaction
  baseline: {decline: amount > 2000, review: amount > 500} # The current rule. Other rows are approved.

# A review costs 3, and the analyst catches nine frauds in ten. Declining a good customer loses a
# quarter of the amount, counting their later payments.
objective:
  type: payoff_table
  table:
    approve: {0: 0, 1: -amount}
    review: {0: -3, 1: -3 - (1 - 0.9) * amount}
    decline: {0: -0.25 * amount, 1: 0}

split:
  test_size: 0.25

search:
  n_iter: 24
  limits:
    max_share: {review: 0.02}

report:
  currency: $
  segments: [shop, channel]

seed: 0
