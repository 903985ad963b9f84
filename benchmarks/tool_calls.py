"""How often the embedded model makes a valid tool call, left to itself and when one is required."""

import pandas as pd

from llmlab import Lab, valid_tool_call

QUESTIONS = [
    "When is high tide in Lisbon?",
    "What time is the next high tide at Oslo?",
    "Can I sail from Dover this morning? Check the tide.",
    "Use get_tide_time for Qingdao.",
]


def get_tide_time(port: str) -> str:
    """Get the time of the next high tide at a port."""
    return f"High tide at {port} is at 05:42."


def main() -> None:
    lab, tools, counts = Lab(store=False), [get_tide_time], {}
    for choice in ("auto", "required"):
        run = lab.sweep(QUESTIONS, "temperature", [0.2, 0.7, 1.2], tools=tools, tool_choice=choice, max_tokens=48)
        frame = run.score(valid=valid_tool_call(tools)).frame
        counts[f"{choice}: called"] = frame.tool_calls.notna().groupby(frame.label).sum()
        counts[f"{choice}: valid"] = frame.groupby("label").valid.sum().astype(int)
        counts[f"{choice}: cut off"] = (frame.finish_reason == "length").groupby(frame.label).sum()
    print(f"Replies out of {len(frame) // 3} at each temperature:\n{pd.DataFrame(counts).T}")


if __name__ == "__main__":
    main()
