"""Every function of the language: its name, what computes it, its parameters and when it is undefined."""

import math
import operator
from collections.abc import Mapping
from functools import partial

from kuntur.classad.functions import (
    clock,
    conversions,
    lists,
    numbers,
    patterns,
    processes,
    reflection,
    string_lists,
    strings,
)
from kuntur.classad.functions.builtin import (
    Builtin,
    any_undefined,
    undefined_after_first,
    undefined_and_no_error,
)
from kuntur.classad.functions.string_lists import both_undefined
from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import ERROR, UNDEFINED, AdValue, ListValue, Val, lower


def _is_of_type(kind: type, value: Val) -> bool:
    return type(value) is kind


def _same(value: Val) -> Val:
    return value


_SUBSTITUTION = "frame string string scanned string?"
_TWO_LISTS = "scanned scanned string?"
_MEMBERSHIP = "maybe maybe maybe?"

# fmt: off
_ROWS = (
    Builtin("isUndefined", partial(operator.is_, UNDEFINED), "any"),
    Builtin("isError", partial(operator.is_, ERROR), "any"),
    Builtin("isBoolean", partial(_is_of_type, bool), "any"),
    Builtin("isInteger", partial(_is_of_type, int), "any"),
    Builtin("isReal", partial(_is_of_type, float), "any"),
    Builtin("isString", partial(_is_of_type, str), "any"),
    Builtin("isList", partial(_is_of_type, ListValue), "any"),
    Builtin("isClassAd", partial(_is_of_type, AdValue), "any"),
    Builtin("isAbstime", partial(_is_of_type, AbsTime), "any"),
    Builtin("isReltime", partial(_is_of_type, RelTime), "any"),

    Builtin("bool", conversions.as_boolean, "any", any_undefined),
    Builtin("int", conversions.as_integer, "any", any_undefined),
    Builtin("real", _same, "real", any_undefined),
    Builtin("string", _same, "text", any_undefined),

    Builtin("floor", partial(numbers.rounded, math.floor), "any"),
    Builtin("ceil", partial(numbers.rounded, math.ceil), "any"),
    Builtin("ceiling", partial(numbers.rounded, math.ceil), "any"),
    Builtin("round", partial(numbers.rounded, round), "any"),
    Builtin("pow", numbers.power, "any any"),
    Builtin("quantize", numbers.quantize, "any any"),
    Builtin("random", numbers.random_below, "any?"),

    Builtin("size", lists.size, "any", any_undefined),
    Builtin("member", lists.member, "any list", any_undefined),
    Builtin("identicalMember", lists.identical_member, "any list", undefined_after_first),
    Builtin("anyCompare", partial(lists.compare_each, True), "any any any"),
    Builtin("allCompare", partial(lists.compare_each, False), "any any any"),
    Builtin("sum", lists.total, "list", any_undefined),
    Builtin("avg", lists.average, "list", any_undefined),
    Builtin("min", partial(lists.extreme, min), "list", any_undefined),
    Builtin("max", partial(lists.extreme, max), "list", any_undefined),

    Builtin("strcat", strings.concatenate, "frame any*"),
    Builtin("join", strings.join, "frame any*"),
    Builtin("substr", strings.substring, "string integer integer?", any_undefined),
    Builtin("toUpper", strings.upper, "text", any_undefined),
    Builtin("toLower", lower, "text", any_undefined),
    Builtin("strcmp", partial(strings.compare, bytes), "text text", any_undefined),
    Builtin("stricmp", partial(strings.compare, bytes.lower), "text text", any_undefined),
    Builtin("split", strings.split, "scanned scanned?"),
    Builtin("splitUserName", strings.split_user_name, "string"),
    Builtin("splitSlotName", strings.split_slot_name, "string"),

    Builtin("versioncmp", strings.compare_versions, "text text", any_undefined),
    Builtin("versionLT", partial(strings.version_test, operator.lt), "text text", any_undefined),
    Builtin("versionLE", partial(strings.version_test, operator.le), "text text", any_undefined),
    Builtin("versionEQ", partial(strings.version_test, operator.eq), "text text", any_undefined),
    Builtin("versionGE", partial(strings.version_test, operator.ge), "text text", any_undefined),
    Builtin("versionGT", partial(strings.version_test, operator.gt), "text text", any_undefined),
    Builtin("version_in_range", strings.version_in_range, "text text text", undefined_after_first),

    Builtin("stringListSize", string_lists.size, "scanned string?"),
    Builtin("stringListSum", partial(string_lists.summarize, sum, 0.0), "scanned string?"),
    Builtin("stringListAvg", partial(string_lists.summarize, string_lists.mean, 0.0), "scanned string?"),
    Builtin("stringListMin", partial(string_lists.summarize, min, UNDEFINED), "scanned string?"),
    Builtin("stringListMax", partial(string_lists.summarize, max, UNDEFINED), "scanned string?"),
    Builtin("stringListMember", partial(string_lists.member, bytes), _MEMBERSHIP, both_undefined),
    Builtin("stringListIMember", partial(string_lists.member, bytes.lower), _MEMBERSHIP, both_undefined),
    Builtin("stringListSubsetMatch", partial(string_lists.subset, bytes), _MEMBERSHIP, both_undefined),
    Builtin("stringListISubsetMatch", partial(string_lists.subset, bytes.lower), _MEMBERSHIP, both_undefined),
    Builtin("stringListsIntersect", string_lists.intersect, _TWO_LISTS, undefined_and_no_error),

    Builtin("regexp", patterns.search, "frame string string string?", undefined_and_no_error),
    Builtin("regexpMember", patterns.search_list, "frame string list string?", undefined_and_no_error),
    Builtin("stringList_regexpMember", patterns.search_string_list, "frame string scanned string? string?"),
    Builtin("regexps", partial(patterns.substitute, ""), _SUBSTITUTION, undefined_and_no_error),
    Builtin("replace", partial(patterns.substitute, "f"), _SUBSTITUTION, undefined_and_no_error),
    Builtin("replaceAll", partial(patterns.substitute, "fg"), _SUBSTITUTION, undefined_and_no_error),

    Builtin("time", clock.epoch_seconds, "frame"),
    Builtin("currentTime", clock.absolute, "frame"),
    Builtin("dayTime", clock.time_of_day, "frame"),
    Builtin("timeZoneOffset", clock.zone_offset, "frame"),
    Builtin("absTime", clock.absolute, "frame any? any?"),
    Builtin("relTime", clock.relative, "frame any", any_undefined),
    Builtin("splitTime", clock.split, "frame any", any_undefined),
    Builtin("formatTime", clock.format_time, "frame any? scanned?"),
    Builtin("interval", clock.interval, "any"),
    Builtin("getYear", partial(clock.field, "Year"), "any"),
    Builtin("getMonth", partial(clock.field, "Month"), "any"),
    Builtin("getDayOfYear", partial(clock.field, "DayOfYear"), "any"),
    Builtin("getDayOfMonth", partial(clock.field, "Day"), "any"),
    Builtin("getDayOfWeek", partial(clock.field, "DayOfWeek"), "any"),
    Builtin("getDays", partial(clock.field, "Days"), "any"),
    Builtin("getHours", partial(clock.field, "Hours"), "any"),
    Builtin("getMinutes", partial(clock.field, "Minutes"), "any"),
    Builtin("getSeconds", partial(clock.field, "Seconds"), "any"),

    Builtin("argsToList", processes.split_arguments, "scanned integer?"),
    Builtin("listToArgs", processes.join_arguments, "frame list integer?"),
    Builtin("envV1ToV2", processes.convert_environment, "scanned", any_undefined),
    Builtin("mergeEnvironment", processes.merge_environments, "maybe*"),
    Builtin("userHome", processes.user_home, "any any?"),
    Builtin("userMap", processes.user_map, "any any any? any?"),

    Builtin("eval", reflection.evaluate_text, "frame text"),
    Builtin("unparse", reflection.unparse, "frame expression"),
    Builtin("unresolved", reflection.unresolved, "frame expression any?"),
    Builtin("evalInEachContext", reflection.evaluate_in_each, "frame expression expression"),
    Builtin("countMatches", reflection.count_matches, "frame expression expression"),
    Builtin("debug", _same, "any"),
)
# fmt: on

BUILTINS: Mapping[str, Builtin] = {builtin.name.lower(): builtin for builtin in _ROWS}
