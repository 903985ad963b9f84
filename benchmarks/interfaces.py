"""The same work through the API, the command line and the panel, so that no interface hides a cost."""

import subprocess
import sys
import tempfile
import time

from benchmarks.shapes import MODEL
from llmlab import Lab, Settings
from llmlab.views.figures import png

# Prompt, temperatures, samples and max_tokens. A job with no temperatures is one ask.
JOBS = {
    "one ask, 48 tokens": ("Tell a long story about a river.", None, 1, 48),
    "a 2,000-token prompt": ("Retell this at length. " + "The tide came in and the boats rose. " * 220, None, 1, 48),
    "a sweep of 32 rows": ("Tell a long story about a mountain.", [0.3, 0.7, 1.1, 1.5], 8, 48),
}


def warm_lab(max_tokens):
    lab = Lab(f"local/{MODEL}", store=False, settings=Settings(max_tokens=max_tokens, seed=0))
    # Loads the model and the plotting code, and displaces the last prompt.
    lab.sweep("Hello", "temperature", [1], samples=2, system="Hi", max_tokens=2).plot()
    return lab


def through_api(prompt, values, samples, max_tokens):
    lab = warm_lab(max_tokens)
    if values is None:
        return lambda: lab.ask(prompt)
    return lambda: png(lab.sweep(prompt, "temperature", values, samples=samples, progress=False).plot())


def through_panel(prompt, values, samples, max_tokens):
    panel = warm_lab(max_tokens).panel()
    if values is None:
        tab, panel.ask.boxes.text.value = panel.ask, prompt
    else:
        tab, form = panel.sweep, panel.sweep.form
        form.boxes.text.value, form.values.value, form.samples.value = prompt, ",".join(map(str, values)), str(samples)

    def work():
        tab.run_button.click()
        tab.activity.wait()
        assert (tab.reply if values is None else tab.run) is not None, tab.activity.messages.value

    return work


def through_cli(prompt, values, samples, max_tokens):
    def work():
        with tempfile.TemporaryDirectory() as folder:
            words = (
                ["ask"] if values is None else ["sweep", "--values", ",".join(map(str, values)), "--samples", samples]
            )
            words += [prompt, "--max-tokens", max_tokens, "--seed", 0, "--no-store", "--model", f"local/{MODEL}"]
            subprocess.run(
                [sys.executable, "-m", "llmlab", *map(str, words)], cwd=folder, check=True, capture_output=True
            )

    return work


def main():
    print(f"{'':24}{'API':>8}{'panel':>8}{'CLI':>8}  (the CLI also starts Python and loads the model)")
    for name, job in JOBS.items():
        print(f"{name:24}", end="")
        for prepare in (through_api, through_panel, through_cli):
            work = prepare(*job)
            start = time.perf_counter()
            work()
            print(f"{time.perf_counter() - start:6.1f} s", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
