# `kedro run` reads the table, searches for a policy, tests it and writes a report.
# To decide new rows: kedro run --pipelines scoring --params scoring.path=new.csv

data:
  path: "data/01_raw/payments.csv"
  target: "status"
  positive: "fraud"
  # id: customer           # Copied to each decision. No model sees it.
  # ignore: [a, b]         # Columns that no model may see, such as those filled in afterwards.
  # filter: amount > 0     # Train and test only on the rows that meet this.
  # time: date             # Test on the latest rows, as the future will.
  # group: customer        # Keep a customer's rows on one side of each split.
  # known_after: [claim]   # Prices a result, but is not known when you decide.
  # baseline: amount > 500 # Today's rule, to hold the policy against.

# FILL THIS IN. Until you do, every error costs 1, and the figures count errors and not money.
# Gains are positive and costs negative. A payoff may be a formula over columns: -0.75 * loan.
# For a column with gaps, give a value to use: -fillna(loan, 5000).
objective:
  type: cost_benefit
  true_positive: 0   # It is positive, and you act.
  false_positive: -1 # It is not, and you act.
  false_negative: -1 # It is positive, and you do nothing.
  true_negative: 0   # It is not, and you do nothing.
# To name your actions, or to have more than two, use this form instead:
#   type: payoff_table
#   table: {wait: {"fraud": -20}, act: {"fraud": -1, "ok": -1}}
# For a class of your own, put it in a file in the project's folder: `type: my_costs.MyCosts`.

split:
  test_size: 0.25

search:
  n_iter: 40
  timeout: 300 # Seconds. The search ends at whichever comes first.
  # limits: {max_share: 0.05}

report:
  currency: null # The payoffs' unit, such as $ or EUR.
  segments: []   # Columns to break the money down by.

seed: 0
