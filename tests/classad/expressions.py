"""Writes random expressions, with arguments that usually suit their functions and sometimes do not.

A grammar driven by one seed makes hundreds of expressions in the time that nested strategies make one.
"""

import re
from random import Random

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32)
SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

MY = (
    '[i = 3; r = 2.5; s = "Ab,c"; b = true; l = {1, far}; n = [i = 9; up = s]; twice = i * 2; far = TARGET.i]'
)
TARGET = '[i = 40; only = "theirs"; back = TARGET.twice; loose = r; bad = 1 / 0]'

# Each kind lists its terminals, then its productions, in which <kind> stands for another expression.
GRAMMAR = {
    "int": (
        "0 1 2 3 7 -1 -4 61 100000 i MY.i TARGET.i n.i twice far back l[1] TARGET.TARGET.i",
        """<int> + <int> | <int> - <int> | <int> * <int> | <int> / <int> | <int> % <int> | (<int> & <int>)
        | (<int> ^ <int>) | (<int>|<int>) | ~<int> | -(<int>) | +<int> | (<int> << <small>)
        | (<int> >> <small>) | (<int> >>> 3) | int(<real>) | int(<str>) | floor(<real>) | ceiling(<real>)
        | round(<real>) | round(<str>) | size(<str>) | size(<list>) | size(<ad>) | strcmp(<str>, <str>)
        | stricmp(<str>, <str>) | versioncmp(<str>, <str>) | stringListSize(<str>) | sum(<list>)
        | stringListSize(<str>, <str>) | pow(3, (<small>) % 20) | quantize(7, <small>) | int(<time>)
        | countMatches(i > 2, {<ad>, <ad>}) | getYear(<time>) | getHours(<time>) | getDays(<time>)
        | getDayOfWeek(<time>) | getDayOfYear(<time>) | getSeconds(<time>) | getMonth(<time>)
        | (9223372036854775807 + <int>) % 1000 | (-9223372036854775808 / <small>) % 1000""",
    ),
    "small": ("0 1 2 3 5 9 i", "<small> + <small>"),
    "real": (
        '0.0 -0.0 0.5 1.5 2.5 -2.75 1e3 .125 1e-9 r loose real("NaN") real("-INF") real("INF")',
        """<real> + <int> | <int> - <real> | <real> * <real> | <real> / <real> | <int> / <real> | -(<real>)
        | <real> % <int> | real(<int>) | real(<str>) | pow(<real> + 0.0, <real>) | pow(1.5, <int>)
        | quantize(<real> + 0.0, <real>) | quantize(-7.5, <int>) | quantize(<real>, {1, 2.5})
        | avg(<list>) | min(<list>) | max(<list>) | stringListSum(<str>) | stringListMin(<str>)
        | relTime("01:02:03")""",
    ),
    "str": (
        r""""" "a" "A" "ab" "a,b" "b,a\40c" "a,,b" "\40a;\tb" "1" "10" "007" "1.10" "1.9" "2,3.5" "-3" "0x1f"
        "1e2x" "TRUE" "x@y" "é" "É" "q\"\\" "A=1;B=x\40y" "B='2\403'\40C=" "it's" s only n.up""",
        """strcat(<str>, <any>) | join(<str>, <any>, <any>) | join(<str>, <list>) | join(<list>)
        | string(<any>) | toUpper(<str>) | toLower(<str>) | substr(<str>, <small>) | interval(<small> * 9973)
        | substr(<str>, 0 - <small>, <small> - 2) | interval(0 - <small> * 613) | envV1ToV2(<str>)
        | mergeEnvironment(<str>, <str>) | listToArgs(<list>) | listToArgs({<str>, <str>}, <small>)
        | regexps(<pattern>, <str>, <template>, <options>) | replace(<pattern>, <str>, <template>)
        | replaceAll(<pattern>, <str>, <template>, <options>) | formatTime(absTime(<small>), "%F %T %a %j")
        | unparse(twice) | unparse(n) | userMap(<str>, <str>, <str>, <str>) | userHome("no one", <str>)""",
    ),
    "pattern": (
        r'"a" "^a" "b$" "(a)|(b)" "x*b" "[[:alpha:]]+" "(\\d+)(\\.)?" "." "\\Q1.\\E" "(?<c>.)\\k<c>" "a{2}"',
        '"(?i)A" | "\\\\w\\\\Z" | "a b" | "\\\\bb"',
    ),
    "template": (r'"" "-" "<\\0>" "\\1" "\\2\\1" "\\\\x"', '"\\\\9"'),
    "options": ('"" "i" "x" "ms" "f" "I"', '"if"'),
    "bool": (
        "true false b undefined missing",
        """<bool> && <bool> | <bool> || <bool> | !<bool> | (<int> < <real>) | (<int> >= <int>)
        | (<str> == <str>) | (<str> <= <str>) | (<any> != <any>) | (<scalar> =?= <any>) | (<time> > <time>)
        | (<scalar> isnt <scalar>) | bool(<any>) | isUndefined(<any>) | isError(<any>) | isInteger(<any>)
        | isReal(<any>) | isString(<any>) | isBoolean(<any>) | isList(<any>) | isClassAd(<any>)
        | isAbstime(<any>) | isReltime(<any>) | member(<any>, <list>) | identicalMember(<any>, <list>)
        | anyCompare("<", <list>, <any>) | allCompare("isnt", <list>, <scalar>)
        | allCompare(">=", <list>, <int>) | anyCompare(<str>, <list>, <int>)
        | regexp(<pattern>, <str>, <options>) | regexpMember(<pattern>, <list>)
        | stringList_regexpMember(<pattern>, <str>, <str>, <options>) | stringListMember(<str>, <str>)
        | stringListIMember(<str>, <str>, <str>) | stringListSubsetMatch(<str>, <str>)
        | stringListISubsetMatch(<str>, <str>, <str>) | stringListsIntersect(<str>, <str>)
        | stringListsIntersect(<str>, <str>, <str>) | versionGE(<str>, <str>)
        | version_in_range(<str>, <str>, <str>)""",
    ),
    "list": (
        "{} {1,2,3} l",
        """{<any>} | {<int>, <real>, <int>} | {<str>, <str>} | {<int>, <bool>} | split(<str>)
        | split(<str>, <str>) | splitUserName(<str>) | splitSlotName(<str>) | argsToList(<str>)
        | argsToList(<str>, <small>) | evalInEachContext(i + 1, {<ad>, <ad>})""",
    ),
    "ad": ("[] n [i=1]", "[i = <small> + 0; z = <scalar>] | splitTime(<time>)"),
    "time": (
        'absTime(86400) absTime("2024-02-29T23:59:01+05:30") relTime(90061) relTime(-75) absTime(5,-3600)',
        "(<time> + <time>) | (<time> - relTime(7)) | (relTime(3) * <small>) | (relTime(8) / 2)",
    ),
    "scalar": ("error undefined TARGET.bad MY.missing", "<int> | <real> | <str> | <bool> | <time>"),
    "any": (
        "error undefined",
        """<scalar> | <scalar> | <scalar> | <list> | <ad> | (<bool> ? <any> : <any>) | (<any>) ?: (<any>)
        | (<bool> ? <int> : <bool> ? <str> : <real>) | ifThenElse(<any>, <any>, <any>) | (<list>)[<small>]
        | (<ad>).i | (<ad>)["Z"] | eval("i + only") | eval(<int>) | debug(<any>)""",
    ),
}
# These take the place of an operand of any kind but those whose wrong values HTCondor mishandles.
_STRAYS = ["undefined", "error", "true", '"z"', "1", "0.5", "{1}", "[a=1]"]
_NEVER_STRAY = ("small", "pattern", "time", "scalar")


def expression(random: Random, kind: str, depth: int) -> str:
    terminals, productions = GRAMMAR[kind]
    if kind not in _NEVER_STRAY and random.random() < 0.05:
        return random.choice(_STRAYS)
    if depth == 0 or random.random() < 0.1:
        return random.choice(terminals.split())
    production = random.choice(re.split(r"\s+\| ", productions))
    return re.sub(r"<([a-z]{2,})>", lambda slot: expression(random, slot[1], depth - 1), production)


def expressions(seed: int, count: int = 20) -> list[str]:
    random = Random(seed)
    kinds = random.choices(["any", "int", "real", "str", "bool", "list"], k=count)
    return [expression(random, kind, depth=random.randint(1, 4)) for kind in kinds]


_TOKENS = r"""a b MY e5 f( ( ) [ ] { } , ; . = ? : ?: + - * / ! ~ && || =?= =!= == < >> is true
    0 1 -1 2.5 .5 1e3 "s" "\101" " ' 'q' \ /* */ [a=1] {1}"""


def token_soup(random: Random, longest: int) -> str:
    """Text that is often nearly an expression."""
    tokens = random.choices(_TOKENS.split(), k=random.randint(1, longest))
    return "".join(token + random.choice(["", "", " "]) for token in tokens)
