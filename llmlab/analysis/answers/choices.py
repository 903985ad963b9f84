"""The letter that a reply to a multiple-choice question picks."""

import re
from functools import lru_cache
from string import ascii_uppercase

from llmlab.analysis.answers.labels import is_denied, only
from llmlab.analysis.answers.marks import before_next_question, marked, sentences
from llmlab.analysis.answers.markup import plain
from llmlab.analysis.answers.numerals import CASED
from llmlab.analysis.answers.phrases import holds, read_phrase, read_words

Options = dict[str, str]  # a letter, and its text as `read_phrase` gives it

_BRIEF_SENTENCES, _BRIEF_CHARACTERS = 3, 400
_LONGEST_SMALL_HEADING = 100
_OPTION = r"(?:\(([A-Za-z])\)|\[([A-Za-z])\]|([A-Za-z])[.):、])[ .:]*"
_OPTION_ON_A_LINE, _OPTION_IN_A_LINE = re.compile(rf"^ *{_OPTION}", re.MULTILINE), re.compile(rf"(?<!\S){_OPTION}")
_END = rf"(?![{CASED}\d]|['.-][{CASED}]|[+#]|\ ?[=^/*+<>]\ ?[\d(a-z])"  # not I'd, C++ or E = 2
_NEVER_AFTER_AN_ARTICLE = r"(?:is|was|and|or|because|since|as|seems|fits|which|with)\b"
_LETTER = re.compile(
    rf"""(?<![{CASED}\d°'^_/\\]) (?<![{CASED}][.(\[-])
    (?: [(\["'] \ ? (?P<wrapped>[A-Za-z]) \ ? [)\]"']
      | (?i:option|choice|letter|answer) \ (?P<named>[A-Z]|[b-hj-z]|a(?!\ \w)) {_END}
      | (?P<bare> (?<!\d\ ) (?!I\ (?!is\b|and\ [A-Z]\b|or\ [A-Z]\b)\w) [A-Z] ) {_END}
      | (?P<small>[a-z]) (?=\)|[.:,]?\ *$|[.:,]\s|\n) )""",
    re.VERBOSE,
)
_ARTICLE = re.compile(rf"A (?!{_NEVER_AFTER_AN_ARTICLE})[\w\"']")
_LEAD_IN = re.compile(
    r"""(?:(?:the|both|either|clearly|probably|likely|most|therefore|options|选项?)|[\W_])*+""", re.IGNORECASE
)
_JOIN = re.compile(r"\)? ?(?:,|、|&|和|,? and|(?P<hedge>/|或|,? or(?: maybe| perhaps)?)) ?")
_SET_APART = re.compile(
    r"\W*(?:option |choice )?[a-z](?:[)\]]|\W*$|[.:,。、]| [-(]| because| since| (?:and|or|&) [a-z]\W*$)", re.IGNORECASE
)
_APPROVED = re.compile(
    r"\)?(?: \([^()]*\)|[.:] [^.\n]{1,80}?)? (?:is|seems|would be) (?:the )?(?:correct|right|best|answer)\b|\)?正确"
)


def read_choice(reply: str, prompt: str = "") -> str | None:
    """Such as "C", or "A, C" for several. An option that the prompt lists may be given by its text."""
    text, options = before_next_question(plain(reply)), options_in(prompt)
    if letter := _by_text(text, options):
        return letter
    marks = marked(text, picks=True)
    for mark in marks:
        if letters := _run(mark.text, options) or _opening(mark.text):
            return _joined(letters)
    for mark in marks:
        is_working = mark.may_be_heading and text[mark.end + 1 :].strip()
        if letter := _by_text(mark.text, options) or (None if is_working else _named(mark.text, options)):
            return letter
    return _unmarked(text, options)


def stated_choice(cell: str, prompt: str = "") -> str | None:
    """The choice in an answer key, which has to mark it, open with it, or be an option's text."""
    text, options = plain(cell), options_in(prompt)
    if lone := lone_letter(text):
        return lone
    for said in (*(mark.text for mark in marked(text, picks=True)), text):
        if letter := _by_text(said, options) or _joined(_heading(said, {})) or _joined(_run(said, options)):
            return letter
    return None


def lone_letter(text: str) -> str | None:
    found = re.fullmatch(r"\s*[(\[]?([A-Za-z])[)\].]?\s*", text)
    return found[1].upper() if found else None


@lru_cache(maxsize=1024)
def options_in(prompt: str) -> Options:
    text = plain(prompt)
    starts = _last_list(_OPTION_ON_A_LINE, text) or _last_list(_OPTION_IN_A_LINE, text)
    ends = [*(start.start() for start in starts[1:]), len(text)]
    texts = (text[start.end() : end].split("\n")[0].strip(" ,;") for start, end in zip(starts, ends, strict=False))
    return {letter: read_phrase(words) or "" for letter, words in zip(ascii_uppercase, texts, strict=False)}


def _last_list(option: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The last that runs A, B, C. Earlier ones are a few-shot prompt's examples."""
    lists: list[list[re.Match[str]]] = []
    for start in option.finditer(text):
        if _letter(start) == "A":
            lists.append([start])
        elif lists and ascii_uppercase.index(_letter(start)) == len(lists[-1]):
            lists[-1].append(start)
    return next((found for found in reversed(lists) if len(found) > 1), [])


def _by_text(text: str, options: Options) -> str | None:
    if not options or len(text) > 500 or lone_letter(text) in options:
        return None
    phrase = read_phrase(text)
    return only({letter for letter, words in options.items() if words == phrase})


def _unmarked(text: str, options: Options) -> str | None:
    if approved := {_letter(one) for one in _mentions(text, options) if _APPROVED.match(text, one.end())}:
        return only(approved)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    headings = {line: letters for line in lines if (letters := _heading(line, options))}
    # Beside a letter that has a line to itself, the other lines only go through the options.
    headings = {line: letters for line, letters in headings.items() if len(line) <= len("(C).")} or headings
    if headings and (lines[0] in headings or lines[-1] in headings):
        if answer := only({_joined(letters) or "" for letters in headings.values()}):
            return answer
        if lines[-1] in headings:
            return None
    parts = sentences(text)
    if len(parts) <= _BRIEF_SENTENCES and len(text) <= _BRIEF_CHARACTERS:
        return _named(text, options)
    # Long working speaks of many options, so only its conclusion counts, and one that was cut off has none.
    has_ended = parts and text.endswith((".", "。", "!", ")"))
    return _named(parts[-1], options) if has_ended and len(parts[-1]) <= _BRIEF_CHARACTERS else None


def _opening(text: str) -> list[str]:
    """The letters that the text starts with. A hedge between them leaves a "?"."""
    letters, place = list[str](), len(lead[0]) if (lead := _LEAD_IN.match(text)) else 0
    for found in _mentions(text[:100].replace("/", "|"), {}, small=True):
        join = _JOIN.fullmatch(text, place, found.start()) if letters else None
        if not (join or (not letters and found.start() <= place)):
            break
        if join and text[found.end() :].startswith((" is ", " are ", " was ")) and "," in join[0]:
            break  # "B, and A is wrong"
        letters += ["?", _letter(found)] if join and join["hedge"] else [_letter(found)]
        place = found.end()
    return letters


def _run(text: str, options: Options) -> list[str]:
    """Several answers written together, as in "ACD"."""
    letters = list(text.strip(" .。"))
    return letters if len(letters) > 1 and letters == sorted(set(letters) & options.keys()) else []


def _heading(line: str, options: Options) -> list[str]:
    """The letters that a line starts with, if they are no part of a sentence."""
    if run := _run(line, options):
        return run
    is_a_part = len(line) > _LONGEST_SMALL_HEADING and re.match(r"\W*[a-z]\)", line)  # "(a) First, we find"
    if is_a_part or not _SET_APART.match(line):
        return []
    return [letter for letter in _opening(line) if not options or letter in (*options, "?")]


def _named(text: str, options: Options) -> str | None:
    """The one option that a text speaks of: as a letter that is set apart, by its words, or as a bare capital."""
    mentions = _mentions(text, options)
    if apart := {_letter(one) for one in mentions if not one["bare"]}:
        return only(apart | {_letter(one) for one in mentions if one["bare"] and not options})
    words = read_words(text) or ""
    spoken = {letter: phrase for letter, phrase in options.items() if len(phrase) > 1 and holds(words, phrase)}
    whole = {
        letter
        for letter, phrase in spoken.items()
        if not any(phrase in other and phrase != other for other in spoken.values())
    }
    if len(whole) == 1 and (said := re.search(re.escape(spoken[min(whole)]), words)) and is_denied(said):
        return None
    if whole:
        return only(whole)
    last_word = re.search(r"\b(?:is|letter) ([a-z])\W*$", text) if not options else None
    return only({_letter(one) for one in mentions}) if mentions else last_word and last_word[1].upper()


def _mentions(text: str, options: Options, *, small: bool = False) -> list[re.Match[str]]:
    return [
        found
        for found in _LETTER.finditer(text)
        if (small or not found["small"])
        and (not options or _letter(found) in options)
        and not (_ARTICLE.match(text, found.start()) and _starts_a_sentence(found))
        and not is_denied(found)
    ]


def _starts_a_sentence(found: re.Match[str]) -> bool:
    return not found.string[max(found.start() - 3, 0) : found.start()].rstrip(" ")[-1:].isalnum()


def _letter(found: re.Match[str]) -> str:
    return found[found.lastindex or 0].upper()


def _joined(letters: list[str]) -> str | None:
    return None if "?" in letters else ", ".join(sorted(set(letters))) or None
