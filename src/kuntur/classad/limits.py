"""The bounds that keep one expression from stalling or exhausting the process that handles it.

Parsing refuses text past a bound. An evaluation that passes one ends at once and gives ERROR.
"""

TEXT_LENGTH_MAX = 4 << 20
TOKENS_MAX = 200_000
# The parser takes four Python frames a level, and must stay inside the usual recursion limit.
NESTING_MAX = 160

STEPS_MAX = 1_000_000
CHARACTERS_PER_STEP = 16
# The summed nesting of all the expressions that are being evaluated, one inside another.
DEPTH_MAX = 400
STRING_LENGTH_MAX = 4 << 20
LIST_LENGTH_MAX = 100_000

PATTERN_SIZE_MAX = 32_768
REGEX_SECONDS_MAX = 0.25
