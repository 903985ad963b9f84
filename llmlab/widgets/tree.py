"""The tree of replies under live sliders. This only wires a ReplyTree to controls."""

from typing import TYPE_CHECKING, Any

from llmlab.errors import InputError
from llmlab.explorer.next_token import Source
from llmlab.explorer.tree import Branch, Path, ReplyTree, Weights
from llmlab.explorer.tree_display import plot_tree, tree_frame, tree_html, unexplored
from llmlab.protocol import Emit
from llmlab.settings import normalize
from llmlab.settings.catalogue import parameters, suggest
from llmlab.settings.stored import read_count
from llmlab.widgets.workbench import Workbench

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

TOKENS = 4
FIRST_REPLIES, MORE_REPLIES = 6, 3


class Tree(Workbench):
    """`lab.tree("The capital of France is", max_tokens=4)`.

    `grow` does what a click does. `settings` and `order` can be set, and `start` and `hand_over` are the explorer's.
    """

    call = "tree"
    plain_settings = ("max_tokens", "stop")

    @property
    def frame(self) -> "pd.DataFrame":
        """A row for each finished reply that was worked out, with its exact probability, the likeliest first."""
        return tree_frame(self.replies, self._weighed())

    @property
    def unexplored(self) -> float:
        """The probability of all the replies that `frame` lacks."""
        return unexplored(self._weighed())

    def grow(self, opening: str = "", replies: int = MORE_REPLIES) -> None:
        """Work out more of the likeliest replies under the present settings.

        Args:
            opening: The text of a branch that is shown, to look only there.
            replies: How many.

        Example:
            tree.grow(replies=50)
        """
        paths = [branch.path[:end] for branch in self._branches for end in range(len(branch.path) + 1)]
        texts = {self.replies.text(path): path for path in sorted(paths, key=len, reverse=True)}
        if opening not in texts:
            unfinished = ", ".join(repr(self.replies.text(one.path)) for one in self._branches if not one.finish_reason)
            raise InputError(f"No branch reads {opening!r}. Mind leading spaces: the open ones are {unfinished}.")
        self._grow(texts[opening], read_count("replies", replies))

    def plot(self, parameter: str = "temperature", *, replies: int = 6, ax: "Axes | None" = None) -> "Axes":
        """Draw each reply's probability against a parameter, as an exact curve. It calls no model.

        Args:
            parameter: It goes through its slider's range, and the others stay as they are.
            replies: How many to draw: the greedy one, and then those that are likeliest now.
            ax: Where to draw.

        Example:
            tree.plot("top_p")
        """
        if parameter not in (numbers := [name for name in self._names if name in parameters()]):
            raise InputError(f"Can't plot against {parameter!r}. {suggest(parameter, numbers)}")
        count = read_count("replies", replies)
        return plot_tree(self.replies, self.settings, self._order, parameter, count, ax, shown=True)

    async def _begin(self, source: Source, emit: Emit, *, same_text: bool) -> None:
        if not source.is_whole:
            raise InputError(
                "Exact probabilities need the whole distribution: a local model, as in Lab().tree(...), or made-up "
                "probabilities that add up to 1. A server reports only its likeliest tokens."
            )
        length = self.settings.max_tokens or TOKENS
        tree = ReplyTree(source, length, self.settings.stop or ())
        await tree.grow(self._weights(tree), FIRST_REPLIES, emit)
        self.replies = tree

    def _weights(self, tree: ReplyTree) -> Weights:
        return tree.weights(normalize(self.settings), self._order)

    def _weighed(self) -> list[Branch]:
        """Under the present settings. If those can't be worked out, the rows on show are still the earlier ones'."""
        return self.replies.branches(self._weights(self.replies))

    def _grow(self, within: Path, replies: int) -> None:
        self._step(lambda emit: self.replies.grow(self._weights(self.replies), replies, emit, within))

    def _toolbar(self) -> list[Any]:
        return []

    def _on_pick(self, place: int) -> None:
        self._grow(self._branches[place].path if place < len(self._branches) else (), MORE_REPLIES)

    def _on_setting(self, name: str) -> None:
        if name in self.plain_settings:  # they change what a reply is
            self._safely(lambda: self._step(lambda emit: self._move_to(self._subject, emit)))
        else:
            super()._on_setting(name)

    def _picture(self) -> "Axes":
        return plot_tree(self.replies, self.settings, self._order, "temperature", FIRST_REPLIES, None, shown=False)

    def _draw(self) -> None:
        self._branches = self._weighed()
        self.bars.value = tree_html(self._branches, self._order)

    def _show(self) -> None:
        super()._show()
        self.so_far.value = self._so_far(hint="Open a branch with +.")
        self._show_picks([*(not branch.finish_reason for branch in self._branches), True], "Open this branch")
