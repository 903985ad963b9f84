import io
import sys

from llmlab.protocol import Progress
from llmlab.views import console
from llmlab.views.html import render

READING = Progress(1, 8, underway=3, tokens=1200)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def painted(monkeypatch, progress):
    monkeypatch.setattr(console, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    painter = console.Painter()
    painter(progress)
    painter.close()
    return sys.stderr.getvalue()


def test_the_bar_moves_with_tokens_while_its_count_is_of_finished_rows(monkeypatch):
    bar = painted(monkeypatch, READING)
    assert all(part in bar for part in (" 50%|", "| 1/8 [", "1,200 tokens"))
    status = render("widgets/status", progress=READING, wait_s=0)
    assert 'value="4" max="8"' in status
    assert "1 of 8 samples, 1,200 tokens." in status


def test_a_server_and_a_download_have_no_token_count(monkeypatch):
    assert "tokens" not in painted(monkeypatch, Progress(2, 8))
    assert "tokens" not in render("widgets/status", progress=Progress(2, 8), wait_s=0)
    assert "1.00M/4.00M" in painted(monkeypatch, Progress(10**6, 4 * 10**6, "B"))
