# How much of each product each shop should order for the day. The sales are synthetic.

data:
  example: synthetic_stock
  target: demand
  id: order
  time: day
  entities: [item] # The models learn from each item's recent demand.
  baseline: ceil(1.2 * last_week) # The current rule: a fifth more than on this day last week.

objective:
  type: newsvendor
  underage: price - cost # A unit short loses its margin.
  overage: cost # A unit over is thrown away.
  spend: cost * quantity

split:
  test_size: 0.25
  gap: 1D # A day's demand is known the next morning.

search:
  n_iter: 8

report:
  currency: $
  segments: [product, promotion]

seed: 0
