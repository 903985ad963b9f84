"""The progress bar in a real kernel."""

import asyncio

import nbformat
from nbclient import NotebookClient


def test_a_bar_moves_in_place_and_leaves_no_widget_to_go_missing(stub):
    stub.reply = lambda body: asyncio.sleep(0.2, "fine")
    code = f"""
from llmlab import Lab
lab = Lab("vllm/m", base_url={stub.url!r}, concurrency=1, store=False)
run = lab.sweep("Hi", "temperature", [1, 2], samples=5, max_tokens=5)
"""
    drawn = []

    class Client(NotebookClient):
        def process_message(self, message, cell, index):
            assert message["msg_type"] != "comm_open"
            if message["msg_type"] == "update_display_data":
                drawn.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, cell, index)

    (cell,) = Client(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])).execute().cells
    assert len({line for line in drawn if "/10" in line}) > 1
    assert [output.data for output in cell.outputs] == [{"text/plain": ""}]
