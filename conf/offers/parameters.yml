# Which subscribers to offer a discount or a call, learned from a randomized test. It is synthetic.

data:
  example: synthetic_offers
  target: churned
  id: customer
  treatment: offer # The action that each customer got in the test.
  ignore: [may_call, team] # Only the rule and the budget read these.
  baseline: {discount: hours_a_week == 0} # The current rule: a discount for those most likely to leave.

objective:
  type: payoff_table
  table: # A customer who stays is worth `value`. The first action is the control.
    none: {0: value, 1: 0}
    discount: {0: value - 12, 1: -12}
    call: {0: value - 6, 1: -6}
  spend: {discount: 12, call: 6}

split:
  test_size: 0.4

search:
  n_iter: 14
  rules:
    - {name: do not call, when: may_call == "no", forbid: call}

scoring:
  budget: {call: 1200} # Each team can make this many calls in a campaign.
  per: team
  explore: 0.05 # The same customers stay in this hold-out, whichever file they come in.

report:
  currency: $
  segments: [plan, price_rise]
  outcome_names: {1: churn}

seed: 0
