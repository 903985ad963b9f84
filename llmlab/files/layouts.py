"""The layouts of prompt sets, as data: which columns make the prompt, and which holds the answer.

Names are tried in order. A dot goes into a cell, and a number picks an item of a list.
"""

from dataclasses import dataclass

SOURCE = "llmlab source"  # the key in a frame's `attrs` that says where its prompts came from

Names = tuple[str, ...]

CONVERSATION = ("messages", "conversations", "conversation")
INSTRUCTION = ("instruction", "task_prefix")
QUESTION = ("question.stem", "question", "question_stem")
PROBLEM = ("problem", "query")
CONTEXT = ("context", "contexts", "passage", "article", "paragraph", "story", "document", "premise", "body")
TEXT = ("prompts", "questions", "text", "input", "inputs", *PROBLEM, "sentence", "goal", *CONVERSATION)
# A prompt that has one of these beside it is not whole without it.
PARTS = (
    *INSTRUCTION, *QUESTION, *PROBLEM, *CONTEXT, "text", "input", "inputs", "instructions", "paragraphs", "table",
    "history", "image", "images", "image_1", "audio", "audios", "video", "videos",
)  # fmt: skip

ID = ("id", "prompt_id")
SYSTEM = ("system", "system_prompt", "system_message", "system_instruction")
EXPECTED = ("expected", "expected_answer", "expected_output")
# From the surest name to the vaguest, and a short answer before a worked one.
ANSWERS = (
    "expected_response", "expected_result", "correct_answer", "right_answer", "final_answer", "best_answer",
    "gold_answer", "reference_answer", "ideal_answer", "ground_truth.solution", "ground_truth", "answer_key",
    "answer.aliases", "answer", "answers.text", "answers", "ideal", "gold", "gold_label", "target", "targets",
    "label_text", "label", "reference", "references", "solution", "canonical_solution", "instances.0.output",
    "output", "outputs", "response", "completion", "chosen",
)  # fmt: skip


@dataclass(frozen=True)
class Layout:
    name: str
    parts: tuple[Names, ...]  # the table has each of these, and they are sent in this order
    then: tuple[Names, ...] = ()  # these follow, where it has them
    rivals: Names = PARTS  # columns that may belong to the prompt, so that leaving them out needs the user's word
    is_conversation: bool = False
    answers: Names = ()  # tried before the usual names
    truth_words: tuple[str, str] = ("false", "true")
    system: Names = ()
    id: Names = ()
    # What a note names: a sweep can't send it row by row, or it is as often a category as an instruction.
    unsent: Names = ("tools", "functions", "task", "task_description")
    request: str = "Answer with the letter of the right choice."  # follows the choices, if there are any


READY = Layout("prompt", (("prompt",),), rivals=("context", "passage", "instruction", "input"))
# The first that fits is taken.
LAYOUTS = (
    READY,
    Layout(
        "OpenAI batch",
        (("body.messages", "body.input", "body.prompt"),),
        rivals=(),
        system=("body.instructions",),
        id=("custom_id",),
        unsent=("body.tools", "body.response_format", "body.text.format"),
    ),
    Layout(
        "Anthropic batch",
        (("params.messages",),),
        system=("params.system",),
        id=("custom_id",),
        unsent=("params.tools",),
    ),
    Layout("chat", (CONVERSATION,), is_conversation=True),
    Layout(
        "MT-Bench",
        (("turns.0.content", "turns.0"),),
        answers=("reference.0",),
        id=("question_id",),
        unsent=("turns.1",),
    ),
    Layout("HellaSwag", (("ctx",),), request="Answer with the letter of the likeliest ending."),
    Layout(
        "instruction",
        (INSTRUCTION,),
        then=(("context", "passage"), ("input", "inputs", "instances.0.input"), QUESTION),
        unsent=("tools", "instances.1"),
    ),
    Layout("passage and question", (("passage",), QUESTION), truth_words=("no", "yes")),  # BoolQ asks yes or no
    Layout("context and question", (CONTEXT, (*QUESTION, *PROBLEM, "input"))),
    Layout("question", (QUESTION,)),
    Layout("text", (TEXT,)),
)

# What shows a table's header, and tells one JSON record from an object that wraps many. The surest names come first,
# since a title above the header may say "Questions".
_SUREST = ("prompt", "messages", "question", "instruction", "text", "input")
PROMPT_NAMES = tuple(dict.fromkeys([*_SUREST, *(name for layout in LAYOUTS for name in layout.parts[-1])]))


def paths_inside(column: str) -> list[str]:
    """Where layouts keep the prompt within this column, such as `body.messages` for `body`."""
    return [path for path in PROMPT_NAMES if path.startswith(f"{column}.")]
