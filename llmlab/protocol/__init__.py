"""Plain records and the Backend interface. Does no I/O."""

from llmlab.protocol.backend import Backend, Inspectable, Meter, ModelInfo
from llmlab.protocol.completion import Completion, ToolCall, Usage
from llmlab.protocol.events import Advance, Delta, Emit, Event, Notice, Progress, Waiting, ignore
from llmlab.protocol.notes import Note
from llmlab.protocol.prompts import Message, Prompt, Raw, raw
from llmlab.protocol.request import Options, Request, TraceStep
from llmlab.protocol.rows import COLUMNS, Record, RowKey
from llmlab.protocol.runs import ConditionInfo, RunInfo, ScoreInfo

__all__ = [
    "COLUMNS",
    "Advance",
    "Backend",
    "Completion",
    "ConditionInfo",
    "Delta",
    "Emit",
    "Event",
    "Inspectable",
    "Message",
    "Meter",
    "ModelInfo",
    "Note",
    "Notice",
    "Options",
    "Progress",
    "Prompt",
    "Raw",
    "Record",
    "Request",
    "RowKey",
    "RunInfo",
    "ScoreInfo",
    "ToolCall",
    "TraceStep",
    "Usage",
    "Waiting",
    "ignore",
    "raw",
]
