"""All that made a run, as JSON data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from llmlab.protocol.notes import Note
from llmlab.protocol.tunings import TuningInfo

READER = "reader"  # the kind of the note that names the model which read a run's replies


@dataclass(frozen=True, kw_only=True)
class ConditionInfo:
    """Everything that made a request but the prompt and the seed."""

    provider: str
    model: str
    planned: int  # rows, had the run reached its end
    variant: str | None = None
    level: float | None = None  # the variant's number, where the variants are a numeric factor
    parameter: str | None = None  # the one that is swept
    label: str | None = None  # its value in words, such as "0.5", "off" or "default (50)"
    value: float | None = None  # None for "off"
    settings: dict[str, Any] = field(default_factory=dict)  # as stored
    sent: dict[str, Any] = field(default_factory=dict)  # the settings in the body, under llmlab's names
    dropped: dict[str, str] = field(default_factory=dict)  # why a setting was left out or changed
    fields: dict[str, Any] = field(default_factory=dict)  # see Request.fields
    options: dict[str, Any] = field(default_factory=dict)  # tools, tool_choice and response_format, if any
    extra_body: dict[str, Any] = field(default_factory=dict)
    system: str | None = None
    template: str | None = None
    order: str | None = None  # of the sampler's stages; None for a server
    stages: dict[str, dict[str, str]] = field(default_factory=dict)  # the user's that ran: fingerprint and source
    server: str = ""  # tells apart two servers or deployments that serve one name
    fallback_for: str | None = None  # the preferred model, if it was not there

    @property
    def model_name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def title(self) -> str:
        """Such as `temperature = 0.5`, `terse` or `terse with temperature = 0.5`."""
        setting = f"{self.parameter} = {self.label}" if self.parameter else None
        return " with ".join(filter(None, (None if self.variant == self.parameter else self.variant, setting)))


@dataclass(frozen=True)
class ScoreInfo:
    rule: str = ""  # the scorer as code, where that is known
    model_labelled: bool = False
    pass_or_fail: bool | None = None  # None if it was saved before scorers declared this
    low: float | None = None  # the bounds that its scorer declares
    high: float | None = None
    answer_column: str | None = None  # what it read in each reply
    expected_column: str | None = None  # what it compared that with
    pairs_column: str | None = None  # the replies that each was set against
    title: str = ""
    unit: str = ""
    less_is_better: bool = False
    kind: str = "row"  # how its column becomes a figure: a key of analysis.lookup.KINDS
    details: dict[str, Any] = field(default_factory=dict)  # whatever else that kind needs

    def columns(self, name: str) -> list[str]:
        """The columns that the score called `name` added to the frame."""
        return list(filter(None, (name, self.answer_column, self.pairs_column)))


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """What a run's rows share. A row's `condition_id` is its place in `conditions`."""

    conditions: list[ConditionInfo]
    samples: int  # per prompt and condition
    seed: int = 0
    id: int | None = None  # in the store
    name: str | None = None
    created: str | None = None  # ISO 8601, in UTC
    source: dict[str, str] = field(default_factory=dict)  # the prompts' file, and its sheet, column or template
    factor: str | None = None  # the setting that the conditions' `level` is a value of
    queries: list[str] = field(default_factory=list)  # that chose these rows from a larger run
    scorings: dict[str, ScoreInfo] = field(default_factory=dict)  # by the score's column
    notes: list[Note] = field(default_factory=list)  # those that can't be read off the rows
    tuning: TuningInfo | None = None  # if it was drawn in rounds, so that its conditions have unequal rows

    @property
    def scores(self) -> list[str]:
        return list(self.scorings)

    @property
    def planned(self) -> int:
        return sum(condition.planned for condition in self.conditions)

    @property
    def parameter(self) -> str | None:
        """The parameter that every condition has a value of, if there is one."""
        parameters = {condition.parameter for condition in self.conditions}
        return parameters.pop() if len(parameters) == 1 else None

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(condition.variant for condition in self.conditions if condition.variant))

    @property
    def is_plain(self) -> bool:
        """Whether it is one curve."""
        return self.parameter is not None and not self.variants

    @property
    def labels(self) -> list[str]:
        """A name for each condition: the value alone where nothing else varies."""
        plain = self.is_plain
        return [str(condition.label) if plain else condition.title for condition in self.conditions]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(condition.model_name for condition in self.conditions))

    @property
    def held(self) -> dict[str, Any]:
        """The settings that every condition sent alike."""
        first, *others = self.conditions
        return {
            name: value
            for name, value in first.sent.items()
            if name != self.parameter and all(other.sent.get(name) == value for other in others)
        }

    def marked(self, name: str, title: str | None = None) -> str:
        """A metric's name or title, with a mark if another model gave the scores."""
        if name == "coherence" and any(note.kind == READER for note in self.notes):
            return f"{title or name} (as read by a local model)"
        scoring = self.scorings.get(name, ScoreInfo())
        by_model = self.scorings.get(scoring.details.get("score", name), scoring).model_labelled
        return f"{title or name} (model-labelled)" if by_model else title or name

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {"notes": [dict(vars(note)) for note in self.notes]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "conditions": [ConditionInfo(**condition) for condition in data["conditions"]],
            "scorings": {name: ScoreInfo(**scoring) for name, scoring in data["scorings"].items()},
            "notes": [Note(**note) for note in data["notes"]],
            "tuning": TuningInfo(**data["tuning"]) if data.get("tuning") else None,
        }
        return cls(**{**data, **parts})
