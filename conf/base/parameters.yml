# Which of a bank's customers to call about a term deposit. Every key is in docs/reference/parameters.md.

data:
  path: data/01_raw/bank-full.csv.gz
  target: "y"
  positive: "yes"
  filter: balance > 0
  # `duration` is known only after the call. The others describe the campaign, not the customer.
  ignore: [duration, contact, day, month, campaign, pdays]

# A call costs 1. Missing a customer who would have subscribed costs the interest margin on a
# quarter of their balance, and at least a call.
objective:
  type: cost_benefit
  true_positive: -1
  false_positive: -1
  false_negative: -max(1, 0.25 * 0.02463333 * balance)

split:
  test_size: 0.4

search:
  n_iter: 32

report:
  currency: €
  segments: [job, balance]
  outcome_names: {"yes": subscription}

seed: 0
