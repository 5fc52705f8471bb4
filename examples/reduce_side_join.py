"""Join two tables of any size, by shuffling both on the key. Orders with no customer are counted.

mapfold run examples/reduce_side_join.py customers.csv orders.csv --input-format csv

Customers have the columns `id` and `name`; orders have `customer` and `item`.
"""

import mapfold as mf


def join(customer, values):
    names = []
    for table, value in values:  # in input order, so the customers come first
        if table == "customers":
            names.append(value)
        elif not names:
            mf.increment("orders_with_no_customer")
        else:
            for name in names:
                yield customer, name, value


def job(customers, orders):
    return mf.union(
        customers.map(lambda row: (row["id"], ("customers", row["name"]))),
        orders.map(lambda row: (row["customer"], ("orders", row["item"]))),
    ).reduce(join)
