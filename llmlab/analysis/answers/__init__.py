"""Reading the answer in a reply's text. No reader sees the expected answer, and each spells one answer in one way."""

# The ways to match. They are named here so that `llmlab --help` can list them without loading pandas.
RULE_NAMES = ("exact", "contains", "regex", "number", "choice", "label")
