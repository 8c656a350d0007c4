"""The sentences of a report that describe the image."""

import re
import textwrap
from collections.abc import Iterator

_BACKGROUND = (
    r"indications?|history|hx|pmh|clinical(?: \w+)?|reasons?(?: for(?: \w+){1,2})?|question|request"
    r"|medical condition|(?:admitting|referring) diagnosis|wet read|notification|recommendation(?:s|\(s\))?"
)
_BRIEF = "comparisons?(?: \\w+)?|techniques?|exam(?:ination)?|procedure"
_FINDINGS = "findings?(?: (?:and|&) impressions?)?"
_SUMMARY = "impressions?|conclusions?|summary|opinion|interpretation|(?:final )?report|addendum|comment"
_NAMES = f"(?P<background>{_BACKGROUND})|(?P<brief>{_BRIEF})|(?P<findings>{_FINDINGS})|{_SUMMARY}"

# A name before a colon, or alone on its line.
_HEADING = re.compile(rf"(?P<line>^ *)?\b(?:{_NAMES}) *(?::|(?(line)(?:$|-(?= ))|(?!)))", re.I | re.M)
_LABEL = r"\n *[A-Z][\w ,/]{0,40}:"
_PARAGRAPH_END = re.compile(rf"\n *\n|(?={_LABEL})")
_SENTENCE_END = re.compile(r"\.\s|\n *\n")
_BREAK = re.compile(
    r"(?<!\bvs)(?<!\be\.g)(?<!\bi\.e)(?<!\bDr)\.(?!\d|[ge]\.)|[;!]|(?<=\w\?)\s|\n *\n"
    rf"|\n(?= *(?:[-*•]|\d+[.)])\s)|(?={_LABEL})"  # an item of a list or a form
    r"|(?<=[a-z]) [-\u2013\u2014] (?!(?i:no|none|absent) *(?:\.|$|\n))"  # a dash, unless an answer follows
    r"|(?<=[a-z])(?<!\bor)(?<!\bof)(?<!\b[Nn]o) *\n(?= *(?!Kerley)[A-Z][a-z])"  # a line with a capital
)
_LONGEST = 600  # Characters in a sentence. The cost of finding scopes grows steeply with it.
_SPELLING = {"oedema": "edema", "isation": "ization", "n't": " not", "w/o": "without", "r/o": "rule out"}
_COMPOUND = re.compile(r"\b(air|peri) (space|hilar|bronch)")


def sentences(report: str) -> Iterator[str]:
    """Each in lower case, on one line, without hyphens and in American spelling."""
    for section in _observations("\n".join(" ".join(line.split()) for line in report.splitlines())):
        for sentence in _BREAK.split(section):
            sentence = " ".join(sentence.lower().replace("-", " ").split())
            for variant, usual in _SPELLING.items():
                sentence = sentence.replace(variant, usual)
            sentence = _COMPOUND.sub(r"\1\2", sentence)
            yield from textwrap.wrap(sentence, _LONGEST) if len(sentence) > _LONGEST else [sentence]


def _observations(report: str) -> Iterator[str]:
    """The text outside the sections for history, technique and the like.

    Many reports describe the image straight after such a section, under no heading. So unless a heading for
    the findings is still to come, a history ends with its paragraph, and a technique with its sentence.
    """
    headings = list(_HEADING.finditer(report))
    starts = [heading.start() for heading in headings] + [len(report)]
    findings_at = max((heading.start() for heading in headings if heading["findings"]), default=-1)
    yield report[: starts[0]]
    for heading, end in zip(headings, starts[1:], strict=True):
        text = report[heading.end() : end].strip()
        if not (heading["background"] or heading["brief"]):
            yield text
        elif heading.start() > findings_at:
            ending = _SENTENCE_END if heading["brief"] else _PARAGRAPH_END
            yield from ending.split(text, maxsplit=1)[1:]
