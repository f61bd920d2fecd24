"""Penn Treebank tokens, as the COCO tool's tokeniser (Stanford's, version 3.4.1) gives them.

At each place the rule that reaches furthest wins, and of two equal ones the earlier. A rule's group `next`
counts towards its reach but is left for the following token. Odd rules are deliberate: the tests compare
the tokens with that tokeniser's.
"""
# ruff: noqa: RUF001 (telling look-alike quotes apart is this file's job)

import re
from collections.abc import Callable, Iterator
from functools import cache

NO_BREAK = "\xa0"
SOFT_HYPHEN = "\xad"


def _any_of(words: str) -> str:
    return f"(?i:{'|'.join(sorted(words.split(), key=len, reverse=True))})"


def _capitalised(words: str) -> str:
    return f"(?=[A-Z]){_any_of(words)}"


# Python takes superscripts, fractions and circled numbers for word characters; Java does not.
_NUMERALS = r"\xb2\xb3\xb9\xbc-\xbe\u2070\u2074-\u2089\u2150-\u2182\u2185-\u2bff\u3007\u3021-\u3029\u3192-\u32bf"
ALNUM = rf"[^\W_{_NUMERALS}]"
LETTER = rf"[^\W\d_{_NUMERALS}]"
_MARKS = (
    r"\xad\u02c2-\u0379\u0384\u0385\u0483-\u0487\u055a-\u055f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    r"\u0615-\u061a\u064b-\u065e\u0670\u06d6-\u06ed\u0730-\u074c\u07a6-\u07b0\u0900-\u0903\u093c-\u0955\u0962"
    r"\u0963\u0981-\u0983\u09bc-\u09c4\u09c7\u09c8\u09cb-\u09cd\u09d7\u0a01-\u0a03\u0a3c-\u0a4f\u0a81-\u0a83"
    r"\u0abc-\u0acf\u0b82\u0bbe-\u0bcd\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d48\u0e31-\u0e3a\u0e47-\u0e4e"
    r"\u0eb1-\u0ebc\u0ec8-\u0ecd"
)
_SYMBOLS = (
    r"!-~\xa1\xa5-\xa9\xac\xae-\xb9\xbf\xd7\xf7\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4"
    r"\u0600-\u0603\u0606-\u060c\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u0964\u0965\u0e3f\u0e4f"
    r"\u2016\u2017\u2020-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u20a4\u2100-\u214f\u2155-\u215e"
    r"\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff65\uffe0\uffe1\uffe5\uffe6"
)
_ACCENT = rf"(?!{ALNUM})[{_MARKS}]|&[aeiouAEIOU](?i:acute|grave|uml);"
_WORD_PART = rf"(?:{LETTER}|{_ACCENT})(?:{ALNUM}|{_ACCENT})*"
WORD = rf"{_WORD_PART}(?:[.!?]{_WORD_PART})*"
APOSTROPHE = r"(?:['’\x92]|&apos;)"
TICK = rf"(?:{APOSTROPHE}|[`‘‛\x91])"
CLITIC = rf"{APOSTROPHE}(?i:[msd]|re|ve|ll)"
NEGATION = rf"[nN]{TICK}[tT]"
_PIECE = rf"(?:[dDoOlL]{TICK}{ALNUM})?{ALNUM}+"
COMPOUND = rf"{_PIECE}(?:[-_\u058a\u2010\u2011]{_PIECE})*"
INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{INITIALS}\.|[A-Za-z0-9\xad]+))+"
FIRM = r"[A-Z]+(?:(?:(?i:&amp;)|[+&])[A-Z]+)+"
_SLASH_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_TAG_NAME = r"[A-Za-z][A-Za-z0-9_:.-]*"
TAG = (
    rf"<(?:[!?][A-Za-z-][^>]*|/{_TAG_NAME}"
    rf"""|{_TAG_NAME}(?: +{_TAG_NAME}(?: *= *(?:'[^']*'|"[^"]*"))?)* */?) *>"""
)
_PATH = r"""[^ \t\n"<>|()]+[^ \t\n"<>|.!?(){},-]"""
# ",-_" is a range: it keeps digits and capitals out of a bare host name.
_HOST = (
    r"""(?i:www)\.(?:[^ \t\n"<>|.!?(){},]+\.)+[A-Za-z]{2,4}""",
    r"""(?:[^ \t\n"`'<>|.!?(){}$,-_]+\.)+(?i:com|net|org|edu)""",
)
_EYE = r"[\^x=~<>]"
_QUOTE = r"[`‘’‚‛“”„‟‹›«»\x91-\x94]"

# These keep their full stop. The first kind may end a sentence, so it also wins when one letter follows.
ENDING_ABBREVIATION = "|".join(
    [
        _any_of(
            "al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec esq "
            r"est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn mo mon "
            r"mont neb nev nov oct okla penn plc rd rt sep sept seq sq sr sys tel tenn thu thurs tue tues "
            r"univ va vt wed wis wisc wyo ph\.d ed\.d"
        ),
        _capitalised("ark az del ill la mass miss ore pa tex wash"),
        "[Pp]?[Pp][Tt][ey][Ss]?",
    ]
)
ABBREVIATION = "|".join(
    [
        INITIALS,
        _any_of(
            "adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr drs "
            "elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mlle mme mr mrs ms msgr mt natl "
            "pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts treas vs wm"
        ),
        "[Mm][ft][Gg]|[A-Za-z]",
    ]
)
KEEPS_STOP = f"{ENDING_ABBREVIATION}|{ABBREVIATION}"
# Each is two tokens, divided after the third letter.
FUSED = _any_of("cannot gonna wanna gotta lemme gimme")
BEFORE_NUMBER = _any_of("art ca fig figs no nos op pp prop")
SENTENCE_START = _capitalised(
    r"a about according additionally after an as at but earlier he her here however if in it last many more "
    r"mr\. ms\. now once one other our she since so some such that the their then there these they this we "
    "what when while yet you"
)
EXTENSION = _any_of(
    "bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php pl png ppt "
    "ps py sql tar txt wav x xml zip"
)

_BRACKETS = {"(": "-LRB-", ")": "-RRB-", "[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"}
_SPELLED = _BRACKETS | {"¢": "cents", "£": "#", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_SPELLED |= dict.fromkeys("\x80¤₠€", "$") | {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&nbsp;": ""}
_JOINED = str.maketrans({" ": NO_BREAK, "(": _BRACKETS["("], ")": _BRACKETS[")"]})
_QUOTES = str.maketrans(
    dict.fromkeys("‘‛‹\x91", "`")
    | dict.fromkeys("’›\x92", "'")
    | dict.fromkeys("“«\x93", "``")
    | dict.fromkeys("”»\x94", "''")
)


def _word(text: str) -> str:
    return text.replace(SOFT_HYPHEN, "")


def _quotes(text: str) -> str:
    return text.replace("&apos;", "'").translate(_QUOTES)


def _joined(text: str) -> str:
    return text.translate(_JOINED)


def _ampersands(text: str) -> str:
    return re.sub("(?i)&amp;", "&", text)


type Rewrite = Callable[[str], str]
RULES: list[tuple[str, Rewrite]] = [
    (r"(?i:c\+\+|[cf]#)", str),
    (rf"(?={FUSED})...(?P<next>(?i:not|..))", str),
    (r"'[tT](?P<next>(?i:is|was))", str),
    (TAG, lambda text: text.replace(" ", NO_BREAK)),
    (r"&(?i:md|mdash|ndash);|[–—―\x96\x97]", lambda _: "--"),
    (f"(?i:{'|'.join(map(re.escape, _SPELLED))})", lambda text: _SPELLED.get(text.lower(), text)),
    (r"&(?:(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq)|#[0-9]+);", str),
    (rf"{WORD}(?P<next>{CLITIC})", _word),
    (rf"[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*(?P<next>{NEGATION})", _word),
    (WORD, _word),
    # Words that keep an apostrophe.
    (rf"{APOSTROPHE}(?i:n{APOSTROPHE}|em|till?|cause|[2-9]0s)", str),
    (r"'[nN](?P<next>\s)|(?:[’\x92]|&apos;)[nN]", str),
    (rf"(?i:dunkin|somethin|ol|[ldj]){APOSTROPHE}", str),
    (rf"[A-HJ-XZn]{TICK}{LETTER}{{2,}}", str),
    (rf"{LETTER}+[aeiouyAEIOUY]{TICK}[aeiouA-Z]{LETTER}*", str),
    (_any_of(r"cont'd\. nor'easter c'mon e'er s'mores ev'ry li'l nat'l") + rf"|[oO]{TICK}[oO]", str),
    (rf"[yY]{APOSTROPHE}(?P<next>{LETTER})", str),
    # Addresses and handles.
    (r"""(?i:https?)://[^ \t\n"<>|(){}]+[^ \t\n"<>|.!?(){},-]""", str),
    *((rf"{host}{path}", str) for host in _HOST for path in ("", f"/{_PATH}")),
    (r"""(?:<|&lt;)?[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?""", str),
    (rf"@[A-Za-z_][A-Za-z_0-9]*|#(?:{LETTER}|{_ACCENT})+", str),
    (rf"{CLITIC}(?P<next>[^A-Za-z])", _quotes),
    (rf"{NEGATION}(?P<next>[^A-Za-z])", _quotes),
    # Numbers.
    (r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}", str),
    (r"[-+]?(?:\d*(?:[.:,\xad\u066b\u066c]\d+)+|\d+)", _word),
    (r"[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)", str),
    (r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|\u2044)\d{1,4}", _joined),
    (
        rf"(?i:-[lr][rcs]b-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls)|cap{APOSTROPHE}n|c{APOSTROPHE}est)",
        _ampersands,
    ),
    (rf"{APOSTROPHE}[0-9][0-9](?P<next>\s)", str),
    (rf"{_SLASH_PART}(?:\\?/{_SLASH_PART}){{1,2}}", str),
    (r"[A-Z]*\$", str),
    # Full stops that belong to a word.
    (rf"[A-Za-z](?P<next>\.\s+(?:{SENTENCE_START}|{TAG})\s)", str),
    (rf"(?:{ENDING_ABBREVIATION})\.(?P<next>(?s:..))", str),
    (rf"(?:{ABBREVIATION})\.", str),
    (rf"{BEFORE_NUMBER}\.(?P<next>\s?\d)", str),
    *((rf"{stem}\.(?P<next>[,;:\u3001])", _word) for stem in (WORD, COMPOUND, HYPHENATED)),
    (rf"{FIRM}\.(?P<next>[,;:\u3001])", _ampersands),
    (rf"(?:{ALNUM}|{_ACCENT})+(?:\.(?:{ALNUM}|{_ACCENT})+)*\.{EXTENSION}(?P<next>[\s.?!,])", str),
    # Telephone numbers.
    (
        r"(?:\([0-9]{2,3}\)[ \xa0]?|\+{0,2}(?:[0-9]{2,4}[- \xa0])?[0-9]{2,4}[- \xa0])"
        r"[0-9]{3,4}[- \xa0]?[0-9]{3,5}",
        _joined,
    ),
    (r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}", str),
    # Punctuation. A straight quote is dropped whichever way it faces, so both get one form.
    (r'"|&quot;', lambda _: "''"),
    (r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]](?P<next>[^A-Za-z0-9])", _joined),
    (r"[-\^x=~<>']_[-\^x=~<>']|\([-\^x=~<>'][_.]?[-\^x=~<>']\)", _joined),
    (rf"\({_EYE}-[\^x=~<>'`]\)", _joined),
    (r"-+", lambda text: "--" if 3 <= len(text) <= 4 else text),
    (r"\.{3,5}|\.(?:[ \xa0]\.){2,4}|…", lambda _: "..."),
    (r"@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>", str),
    (HYPHENATED, _word),
    (COMPOUND, str),
    (FIRM, _ampersands),
    (r"'(?P<next>[A-Za-z][^\s])", str),
    (CLITIC, _quotes),
    (NEGATION, _quotes),
    (rf"''|{_QUOTE}{{1,2}}|{APOSTROPHE}", _quotes),
    (f"[{_SYMBOLS}]", str),
]
# Java reads UTF-16, and has no rule for either half of a character beyond it, such as an emoji.
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


@cache
def _compiled() -> list[tuple[re.Pattern[str], Rewrite]]:
    return [(re.compile(pattern), rewrite) for pattern, rewrite in RULES]


def lex(text: str, following: str) -> Iterator[str]:
    """The tokens of `text`, punctuation included. Rules may look into the text `following` it."""
    seen = _ASTRAL.sub("\ufffd", text) + following
    start = 0
    while start < len(text):
        end, rewrite = _longest(seen, start)
        if rewrite and (token := rewrite(text[start:end])):
            yield token
        start = end


def _longest(text: str, start: int) -> tuple[int, Rewrite | None]:
    """Where the token at `start` ends, and its rewrite. A character that no rule takes has none."""
    reach, end, winner = start, start + 1, None
    if not text[start].isspace():
        for pattern, rewrite in _compiled():
            match = pattern.match(text, start)
            if match and match.end() > reach:
                reach, winner = match.end(), rewrite
                end = match.start("next") if match.lastgroup else reach
    return end, winner
