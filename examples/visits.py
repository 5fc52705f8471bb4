"""Cut each user's page views into visits, which end after half an hour's silence.

mapfold run examples/visits.py views.jsonl --input-format jsonl

A view is like {"user": "u1", "ts": 1700000000, "url": "/"}. A visit is user, start, first URL and views.
"""

SILENCE = 30 * 60


def visits(user, views):
    start, landing = views[0]
    last, count = start, 0
    for time, url in views:
        if time - last > SILENCE:
            yield user, start, landing, count
            start, landing, count = time, url, 0
        last, count = time, count + 1
    yield user, start, landing, count


def job(views):
    by_user = views.map(lambda view: (view["user"], (view["ts"], view["url"])))
    # The shuffle sorts each user's views by time, so the reducer never has to hold them.
    return by_user.reduce(visits, sort_values=lambda view: view[0])
