"""Using a panel without a browser."""

import html
import re
import time

from llmlab import Lab, Settings

AWKWARD = "<b>bold</b> <img src=x onerror=alert(1)> $x_1$ and $$ \\(y\\) &amp;\n  two  spaces 你好"


def panel_for(stub, provider="vllm", *, store=False, **settings):
    return Lab(f"{provider}/m", base_url=stub.url, store=store, settings=Settings(**settings)).panel()


def text_of(widget):
    """What a reader sees in an HTML widget."""
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", widget.value, flags=re.S))


def press(button, owner):
    """Click, wait for the work that this starts, and return the messages that it left."""
    assert not button.disabled
    button.click()
    return settle(owner)


def settle(owner):
    owner.activity.wait(120)
    assert not owner.activity.busy
    return text_of(owner.activity.messages).strip()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
