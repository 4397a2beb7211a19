# Which loans to approve, as a lender's reviewers would want it done. The data is synthetic.

data:
  example: synthetic_credit
  target: defaulted
  id: application
  protected: {sex: null, age: [25, 62]} # Age is in three bands.
  baseline: {decline: delinquencies + 3 * utilization > 3} # The current rule.

objective:
  type: payoff_table
  table: # Each loan costs 120 to set up, so a very small one is not worth making.
    approve: {0: 0.1 * amount - 120, 1: -0.6 * amount - 120}
    decline: {0: 0, 1: 0}

search:
  n_iter: 9
  monotone: {delinquencies: 1, utilization: 1, income: -1, years_of_credit: -1}
  rules: # Credit policy, which binds whatever the model says.
    - {name: Five or more late payments, when: delinquencies >= 5, action: decline, code: R09}
    - {name: The loan exceeds a year's income, when: amount > income, action: decline, code: R10}

fairness:
  favorable: approve
  alternatives: true # To make one of them the candidate, give its name as `candidate`.

report:
  currency: $
  outcome_names: {1: default}
  card:
    purpose: To approve or decline applications for unsecured personal loans.
    owner: Consumer credit risk
    limits_of_use: An example on synthetic data, for loans of up to $50,000. Not for real applicants.

scoring:
  reasons: 4
  reason_codes:
    decline:
      delinquencies: {code: R01, text: Number of late payments}
      utilization: {code: R02, text: Balances are too high compared with credit limits}
      income: {code: R03, text: Income is too low}
      years_of_credit: {code: R04, text: Credit history is too short}
      weekly_hours: {code: R05, text: Weekly hours of work}
      housing: {code: R06, text: Type of housing}
      amount:
        low: {code: R07, text: "A loan of {value} is too small"}
        high: {code: R08, text: "A loan of {value} is too large"}

seed: 0
