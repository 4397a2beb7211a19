# Which members of a shop to send a voucher, so that they do not cancel. The tables are synthetic:
# generated from a fixed seed. With your own, write `path` in place of each `example`.

data:
  example: shop_months
  target: cancelled
  time: month
  related:
    members: {example: shop_members, on: member}
    orders: {example: shop_orders, on: member, time: placed_at, delay: 1D}
    products: {example: shop_products, on: product, parent: orders}
    tickets: {example: shop_tickets, on: member, time: opened_at}
    newsletters: {example: shop_newsletters, on: member, time: sent_at}

objective:
  type: cost_benefit
  true_positive: 0.4 * value - 6 # A voucher costs $6, and keeps four in ten of those who would go.
  false_positive: -6

split:
  test_size: 0.25
  gap: 28D # A cancellation counts if it comes within four weeks.

search:
  n_iter: 24

report:
  currency: $

seed: 0
