"""From a design to its Run, or to what that would cost."""

from collections.abc import Awaitable, Callable

from llmlab.errors import BudgetExceeded
from llmlab.protocol import Emit
from llmlab.sweeps.estimate import Estimate
from llmlab.sweeps.picks import add_stored_picks
from llmlab.sweeps.plan import Design
from llmlab.sweeps.run import Run
from llmlab.sweeps.runner import Runner, decided

Draw = Callable[..., Awaitable[Run | Estimate]]  # `draw`, with a call's own keywords


async def draw(
    design: Design,
    emit: Emit,
    *,
    keep: Callable[[Run], None],
    fresh: bool,
    dry_run: bool,
    within: Estimate | None,
    check: bool,
    then: Callable[[Runner, Emit], Awaitable[None]] | None = None,
) -> Run | Estimate:
    """`keep` gets the finished rows however it ends. `then` may draw more rounds."""
    design = await decided(design, emit)
    runner = await Runner.prepare(design, emit, fresh=fresh)
    if dry_run:
        return runner.estimate(check=check)
    if within is not None and (now := runner.estimate(check=check)).exceeds(within):
        raise BudgetExceeded(f"This is now more than was estimated, so nothing was sent. {now.headline}")
    try:
        await runner.run(emit, check=check)
        if then:
            await then(runner, emit)
    finally:
        clients = {condition.client.name: condition.client for condition in design.conditions}
        run = Run(runner.frame(), runner.info, tuple(clients.values()), design.base.client.store or False)
        if runner.started:
            keep(run)
    add_stored_picks(run)
    return run
