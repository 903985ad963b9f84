"""Fill the Sweep tab's form from a stored run, so that running it again goes on with that run."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from llmlab.files.prompt_files import prompt_set, prompt_set_files
from llmlab.protocol import RunInfo
from llmlab.protocol.notes import listed
from llmlab.protocol.rows import free_name
from llmlab.settings import OFF, Settings, normalize
from llmlab.settings.catalogue import LISTINGS
from llmlab.settings.extra import NOT_SENT
from llmlab.sweeps.display.provenance import differing
from llmlab.widgets.sweep_form import FILE, TYPED, SweepForm

if TYPE_CHECKING:
    from llmlab.lab import Lab
    from llmlab.sweeps.run import Run

# For each trait that is text: the form's name for it, and a condition's.
_TEXTS = {"system prompt": ("system", "system"), "template": ("template", "template"), "model": ("model", "model_name")}


def refill(form: SweepForm, run: "Run") -> list[str]:
    """Gives the parts of the run that the form can't hold."""
    info, first = run.info, run.info.conditions[0]
    form.swept.fill(
        info.parameter or "", list(dict.fromkeys(_as_typed(str(one.label), one.parameter) for one in info.conditions))
    )
    form.fresh.value, form.tune.value = False, info.tuning is not None
    if info.tuning:
        form.margin.value, form.max_rows.value = f"{info.tuning.margin:g}", str(info.tuning.max_rows)
    else:
        form.samples.value = str(info.samples)
    held = {"variants": _fill_variants(form, info), "prompts": _fill_prompts(form, run)}
    held["tools or format"] = not first.options
    if form.by.name != "system":
        form.boxes.system.value = first.system or ""
    return [part for part, is_held in held.items() if not is_held]


def held_settings(run: "Run") -> Settings:
    """What its first condition was given, with the run's seed."""
    return Settings.from_dict(run.info.conditions[0].settings).overridden(seed=run.info.seed or None)


def mismatches(run: "Run", lab: "Lab") -> Iterator[str]:
    """The settings that the Lab would not send as the run held them."""
    then, now = normalize(held_settings(run)), normalize(lab.settings)
    varied = {run.info.parameter, *differing(run.info)}
    for name in dict.fromkeys([*then, *now]):
        was, is_now = ((own.get(name) or 0) if name == "seed" else own.get(name) for own in (then, now))
        if was != is_now and name not in varied:
            yield name


def other_model(run: "Run", lab: "Lab") -> str:
    """The run's models, unless the Lab's is among them. A Lab that names none has its server's only one."""
    is_same = any(one.provider == lab.provider and lab.model in ("", one.model) for one in run.info.conditions)
    return "" if is_same else listed(run.info.models)


def _as_typed(label: str, name: str | None = None) -> str:
    if name in LISTINGS and label != OFF:
        return f"[{label}]"
    return "default" if label.startswith("default (") else "null" if label == NOT_SENT else label


def _fill_variants(form: SweepForm, info: RunInfo) -> bool:
    form.by.fill("", [])
    if info.factor:
        form.by.fill(info.factor, [_as_typed(variant.partition("=")[2]) for variant in info.variants])
        return True
    firsts = [next(one for one in info.conditions if one.variant == variant) for variant in info.variants]
    names = [name for name in differing(info) if name != "sampler order"]
    if len(names) != 1 or names[0] not in _TEXTS:
        return not firsts
    factor, attribute = _TEXTS[names[0]]
    levels = [getattr(one, attribute) for one in firsts]
    if fits := all(level and "\n" not in level for level in levels):
        form.by.fill(factor, levels)
    return fits


def _fill_prompts(form: SweepForm, run: "Run") -> bool:
    source, frame = run.info.source, run.frame
    kinds = set(frame["prompt_kind"])
    if "file" not in source:
        typed = frame.get(free_name("prompt", ()), frame["prompt"])  # as it was before any template
        is_one = typed.nunique() == 1 and run.info.conditions[0].planned <= run.info.samples
        if not is_one or "messages" in kinds or (run.info.conditions[0].template and form.by.name != "template"):
            return False
        form.source.value, form.boxes.text.value = TYPED, typed.iloc[0]
        form.boxes.raw.value = "raw" in kinds
        return True
    for name, path in prompt_set_files().items():
        if path.name == source["file"] and set(frame["prompt"]) <= set(prompt_set(name)["prompt"].map(_text)):
            form.source.value = name
            return bool(run.info.tuning) or run.info.conditions[0].planned == len(prompt_set(name)) * run.info.samples
    form.source.value, form.boxes.raw.value = FILE, "raw" in kinds
    if Path(form.path.value).name != source["file"]:  # a run doesn't keep the file's folder
        form.path.value = source["file"]
    boxes = {"column": form.column, "sheet": form.sheet, "template": form.template, "expected": form.expected}
    for key, box in boxes.items():
        box.value = "" if key == "column" and "template" in source else source.get(key, "")
    return True


def _text(prompt: object) -> object:
    return getattr(prompt, "text", prompt)
