# How much of each product each shop should order for the day. The sales are synthetic.

data:
  example: synthetic_stock
  target: demand
  id: order
  time: day
  entities: [item] # The models learn from each item's recent demand.
  # The current rule orders up to a fifth more than on this day last week.
  baseline: pack * ceil(max(1.2 * last_week - on_hand, 0) / pack)

objective:
  type: newsvendor
  underage: price - cost # A unit short loses its margin.
  overage: cost # A unit over is thrown away.
  spend: cost * quantity
  on_hand: on_hand # What is left from the day before.
  step: pack

split:
  test_size: 0.25
  gap: 1D # A day's demand is known the next morning.

search:
  n_iter: 8
  rules:
    - {name: shelf space, when: product == "bread", high: 120 - on_hand}

scoring:
  budget: {spend: 200} # What each shop may spend in a day.
  per: [shop, day]

report:
  currency: $
  segments: [product, promotion]

seed: 0
