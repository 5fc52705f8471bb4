import pytest
from jupyter_client.manager import start_new_kernel

CELL = """
import time
import mapfold as mf

def mapper(number):
    if number == 0:
        print("hello")
    time.sleep(0.005)
    yield "<b>hot" if number % 4 else number, 1

len(mf.items(range(300)).flat_map(mapper).reduce(lambda key, ones: [key]).collect(workers=1))
"""


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel(cwd=tmp_path)

    def run_cell(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        return [
            (m["msg_type"], m["content"])
            for m in messages
            if m["msg_type"] not in ("status", "execute_input")
        ]

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_notebook_gets_one_display_that_is_updated_in_place(run_cell):
    messages = run_cell(CELL)
    displays = [(kind, content) for kind, content in messages if "display" in kind]
    assert [kind for kind, _ in displays] == ["display_data", *["update_display_data"] * (len(displays) - 1)]
    assert len({content["transient"]["display_id"] for _, content in displays}) == 1
    assert '<progress value="0.' in displays[0][1]["data"]["text/html"]
    last = displays[-1][1]["data"]
    assert last["text/html"].count('<progress value="1.000">') == 2
    assert "&lt;b&gt;hot" in last["text/html"]
    assert "300 read, 76 written" in last["text/plain"]
    assert [content for kind, content in messages if kind == "stream"] == [
        {"name": "stderr", "text": "[map #0] hello\n"}
    ]
    assert run_cell("mf.items([1]).collect(workers=0);") == []
