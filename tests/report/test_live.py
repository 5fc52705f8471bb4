import json
import re
import socket
import threading
from http.client import HTTPConnection
from itertools import product

import pytest
from report import logs

from mapfold import report
from mapfold.errors import UsageError
from mapfold.report.live import LivePage
from mapfold.settings import resolve


@pytest.fixture
def live():
    server = LivePage(0)
    yield server
    server.end_seen.set()
    server.close()


def feed(server, entries):
    for at, entry in entries:
        server.add(at, entry)


def ask(server, path="/", method="GET", host=None, secret=None):
    path = (server.secret_path.rstrip("/") if secret is None else secret) + path
    connection = HTTPConnection(*server.server_address)
    connection.request(method, path, headers={} if host is None else {"Host": host})
    with connection.getresponse() as reply:
        return reply.status, reply.read().decode()


def test_only_this_machines_names_are_answered(live):
    feed(live, logs.eventful("private"))
    assert live.socket.getsockname()[0] == "127.0.0.1"
    for path in "/", "/state?since=0":
        for host in None, "localhost:8000", "LOCALHOST":
            assert ask(live, path, host=host)[0] == 200
        for host in "", "site.example", "localhost.site.example", "127.0.0.1.site.example:80":
            status, body = ask(live, path, host=host)
            assert status == 403
            assert "private" not in body
            assert live.secret_path not in body


def test_no_request_without_the_secret_gets_anything(live):
    other = LivePage(0)
    other.close()
    guesses = "", other.secret_path[:-1], live.secret_path[:-2], live.secret_path[:-1] + "0", "/%C3%A9"
    for started in False, True:
        feed(live, logs.eventful("private") * started)
        for guess, path, method in product(guesses, ["/", "/state?since=0", "/job.js"], ["GET", "POST"]):
            status, body = ask(live, path, method, secret=guess)
            assert status == 403
            assert "private" not in body
            assert live.secret_path[1:-1] not in body
    assert not live.end_seen.is_set()
    assert "private" in ask(live)[1]


def test_nothing_but_the_page_and_its_state_is_served(live, capsys):
    assert ask(live)[0] == 503
    feed(live, logs.eventful())
    assert {ask(live, path)[0] for path in ("/job.js", "/../live.py", "/state?since=-1", "/state")} == {404}
    assert {ask(live, method=method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
    assert capsys.readouterr().err == ""


def test_updates_add_up_to_the_whole_state(live):
    rows, since, sent = {}, 0, []
    for entry in logs.eventful():
        live.add(*entry)
        news = json.loads(ask(live, f"/state?since={since}")[1])
        since = news["changes"]
        rows |= {row[0]: row for row in news["rows"]}
        sent.append(len(news["rows"]))
    assert list(rows.values()) == json.loads(ask(live, "/state?since=0")[1])["rows"]
    assert max(sent) == 1


def test_the_address_is_printed_even_when_quiet_and_the_port_is_let_go(capsys):
    watcher = report.watch(resolve({"ui": True, "progress": False}))
    watcher.show(*logs.started())
    said = capsys.readouterr().err
    port = int(re.fullmatch(r"Watch the job at http://127.0.0.1:(\d+)/[0-9a-f]{48}/\n", said)[1])
    with pytest.raises(UsageError, match=f"cannot listen on port {port}"):
        report.watch(resolve({"ui": port}))
    with socket.create_connection(("127.0.0.1", port)):  # an idle visitor must not hold the job up
        watcher.close()
    report.watch(resolve({"ui": port})).close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


@pytest.mark.services
def test_an_open_page_follows_the_job_to_its_end(page):
    entries = logs.eventful()
    server = LivePage(0)
    feed(server, entries[:12])
    page.goto(server.address)
    page.locator("#heading .badge", has_text="running").wait_for()
    assert page.locator("#tasks .badge").all_inner_texts() == ["running", "running", "running", "reused"]
    page.select_option("#tasks select", "Failed, retried or backed up")
    feed(server, entries[12:])
    closing = threading.Thread(target=server.close)
    closing.start()
    page.locator("#heading .badge", has_text="succeeded").wait_for()
    closing.join()
    assert page.locator("#tasks tbody tr").count() == 4
    assert page.locator("#failures article").count() == 3


@pytest.mark.services
def test_an_open_page_says_when_the_driver_is_gone(page, live):
    feed(live, logs.eventful()[:12])
    page.goto(live.address)
    live.close()
    page.get_by_text("The driver no longer answers").wait_for()
    assert page.inner_text("#heading .badge") == "unfinished"
