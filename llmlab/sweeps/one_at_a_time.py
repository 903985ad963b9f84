"""A sensitivity study: each parameter in turn, against one baseline."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from llmlab.client.client import Client
from llmlab.errors import SweepRefused
from llmlab.protocol import Emit, Event, Notice
from llmlab.settings import MAX_TOKENS, OFF, Parameter, label_of, stored_as_written, sweepable
from llmlab.sweeps.cases import as_table
from llmlab.sweeps.plan import Design, default_grid
from llmlab.sweeps.sweep import Sweep

T = TypeVar("T")


async def one_at_a_time(
    client: Client, base: Design, names: Sequence[str], run: Callable[[Sweep, Emit], Awaitable[T]], emit: Emit
) -> tuple[list[T], dict[str, str], dict[str, str]]:
    """Each sweep's result; by parameter, the baseline's label; and why the other parameters were skipped."""
    parameters = [sweepable(name) for name in dict.fromkeys(names)]
    base = replace(base, prompts=as_table(base.prompts))  # an iterator would last for one sweep only
    client = await client.for_many_requests(emit)  # one model and one budget for the whole study
    results, baselines, skipped = [], {}, {}
    said: set[Notice] = set()

    def without_repeats(event: Event) -> None:
        if isinstance(event, Notice):
            if event in said:
                return
            said.add(event)
        emit(event)

    for parameter in parameters:
        baseline, values = _around_baseline(client, base, parameter)
        try:
            sweep = await Sweep.prepare(client, replace(base, parameter=parameter.name, values=values), emit)
            results.append(await run(sweep, without_repeats))
            baselines[parameter.name] = label_of(parameter, stored_as_written(parameter, baseline))
        except SweepRefused as refusal:
            skipped[parameter.name] = str(refusal)
    return results, baselines, skipped


def _around_baseline(client: Client, base: Design, parameter: Parameter) -> tuple[object, list[object]]:
    """The value in force, and it together with the ends and the middle of the default grid."""
    grid = default_grid(client, parameter)
    numbers = {grid[0], grid[len(grid) // 2], grid[-1]}
    sent = client.request("any prompt", base.settings).sent.get(parameter.name)
    if parameter is MAX_TOKENS:
        sent = sent or MAX_TOKENS.default
    if sent is None or not parameter.accepts(sent):
        return OFF, [OFF, *sorted(numbers)]
    return sent, [*sorted({*numbers, sent})]
