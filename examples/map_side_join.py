"""Join a large table to one that fits in memory, with no shuffle.

mapfold run examples/map_side_join.py customers.csv orders.csv --input-format csv

Customers have the columns `id` (unique) and `name`; orders have `customer` and `item`.
"""

import mapfold as mf


def job(customers, orders):
    names = {row["id"]: row["name"] for row in customers.stream()}

    def join(order):  # `names` travels with this function, once to each worker
        customer = order["customer"]
        if customer in names:
            yield customer, names[customer], order["item"]
        else:
            mf.increment("orders_with_no_customer")

    return orders.flat_map(join)
