"""The sentences of a report that describe the image."""

import re
import textwrap
from collections.abc import Iterator

_BACKGROUND = (
    r"indications?|history|hx|pmh|clinical(?: \w+)?|reasons?(?: for(?: \w+){1,2})?|question|request"
    r"|medical condition|(?:admitting|referring) diagnosis|notification|recommendation(?:s|\(s\))?"
    r"|wet read(?:ing)?(?: version #? ?\d+)?|pfi|provisional findings impression \(pfi\)"
)
_BRIEF = "comparisons?(?: \\w+)?|techniques?|exam(?:ination)?|procedure"
_FINDINGS = "findings?(?: (?:and|&) impressions?)?"
_SUMMARY = "impressions?|conclusions?|summary|opinion|interpretation|(?:final )?report|addendum|comment"
_NAMES = f"(?P<background>{_BACKGROUND})|(?P<brief>{_BRIEF})|(?P<findings>{_FINDINGS})|{_SUMMARY}"

# A name before a colon, or alone on its line.
_HEADING = re.compile(rf"(?P<line>^ *)?\b(?:{_NAMES}) *(?::|(?(line)(?:$|-(?= ))|(?!)))", re.I | re.M)
_PRELIMINARY = re.compile(  # in capitals anywhere, or in any case at the start of a line
    r"\b(?:WET READ|PROVISIONAL (?:FINDINGS|REPORT|IMPRESSION)|PRELIMINARY (?:RE|IMP|INT|FIND)|PFI\b)"
    r"|^(?i:wet read|(?:provisional|preliminary) (?:findings|report|impression|read|interpretation))",
    re.M,
)
_FINAL = re.compile(
    r"\bFINAL (?:REPORT|ADDENDUM)\b|^(?i:(?:final (?:report|read|interpretation)|addendum) *(?::|$))", re.M
)
_LABEL = r"\n *[A-Z][\w ,/]{0,40}:"
_PARAGRAPH_END = re.compile(rf"\n *\n|(?={_LABEL})")
_SENTENCE_END = re.compile(r"\.\s|\n *\n")
_BREAK = re.compile(
    r"(?=[.;!\n]| [-\u2013\u2014\n]|(?<=\?) )(?:"  # a quick test, before the slow ones
    r"(?<!\bvs)(?<!\be\.g)(?<!\bi\.e)(?<!\bDr)\.(?!\d|[ge]\.)|[;!]|(?<=\w\?)\s|\n *\n"
    rf"|\n(?= *(?:[-*•]|\d+[.)])\s)|(?={_LABEL})"  # an item of a list or a form
    r"|(?<=[a-z]) [-\u2013\u2014] (?!(?i:no|none|absent) *(?:\.|$|\n))"  # a dash, unless an answer follows
    r"|(?<=[a-z])(?<!\bor)(?<!\bof)(?<!\b[Nn]o) *\n(?= *(?!Kerley)[A-Z][a-z]))"  # a line with a capital
)
_POSSIBILITIES = re.compile(r"(?i:differential|ddx|possibilities|considerations)[^.;]{0,80}[:;][^.]{0,400}")
_LONGEST = 600  # Characters in a sentence. The cost of finding scopes grows steeply with it.
_SPELLING = {"oedema": "edema", "isation": "ization", "n't": " not", "w/o": "without", "r/o": "rule out"}
_COMPOUND = re.compile(r"\b(air|peri) (space|hilar|bronch)")


def sentences(report: str) -> Iterator[str]:
    """Yield each sentence about the image in lower case, without hyphens and in American spelling."""
    report = _without_preliminary("\n".join(" ".join(line.split()) for line in report.splitlines()))
    for section in _observations(report):
        if ";" in section:  # It does not end a list of possibilities.
            section = _POSSIBILITIES.sub(lambda listed: listed[0].replace(";", ","), section)
        for sentence in _BREAK.split(section):
            sentence = " ".join(sentence.lower().replace("-", " ").split())
            for variant, usual in _SPELLING.items():
                sentence = sentence.replace(variant, usual)
            sentence = _COMPOUND.sub(r"\1\2", sentence)
            yield from textwrap.wrap(sentence, _LONGEST) if len(sentence) > _LONGEST else [sentence]


def _without_preliminary(report: str) -> str:
    """Remove each wet read, with any headings of its own, up to the final report or addendum.

    One that follows the final impression runs to the end. Any other is left to `_observations`.
    """
    kept, position = [], 0
    while start := _PRELIMINARY.search(report, position):
        kept.append(report[position : start.start()])
        if not (final := _FINAL.search(report, start.end())):
            concluded = re.search(r"(?i)\b(?:impression|conclusion)s? *:", "".join(kept))
            position = len(report) if concluded else start.start()
            break
        position = final.start()
    return "".join([*kept, report[position:]])


def _observations(report: str) -> Iterator[str]:
    """Yield the text outside the sections for history, technique and the like.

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
