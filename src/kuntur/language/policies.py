"""The macros that machine policies are usually written with, and the policies that come ready."""

MACROS = {
    "MINUTE": "60",
    "HOUR": "3600",
    "VANILLA": "5",
    "StateTimer": "(time() - EnteredCurrentState)",
    "ActivityTimer": "(time() - EnteredCurrentActivity)",
    "ActivationTimer": "ifThenElse(JobStart =!= UNDEFINED, (time() - JobStart), 0)",
    "BackgroundLoad": "0.3",
    "HighLoad": "0.5",
    "StartIdleTime": "15 * $(MINUTE)",
    "ContinueIdleTime": "5 * $(MINUTE)",
    "MaxSuspendTime": "10 * $(MINUTE)",
    "MaxVacateTime": "10 * $(MINUTE)",
    "NonCondorLoadAvg": "(LoadAvg - CondorLoadAvg)",
    "KeyboardBusy": "(KeyboardIdle < $(MINUTE))",
    "KeyboardNotBusy": "($(KeyboardBusy) == False)",
    "ConsoleBusy": "(ConsoleIdle < $(MINUTE))",
    "CPUIdle": "($(NonCondorLoadAvg) <= $(BackgroundLoad))",
    "CPUBusy": "($(NonCondorLoadAvg) >= $(HighLoad))",
    "CpuBusyTimer": "CpuBusyTime",
    "JustCPU": "($(CPUBusy) && $(KeyboardNotBusy))",
    "MachineBusy": "($(CPUBusy) || $(KeyboardBusy))",
    "IsVanilla": "(TARGET.JobUniverse == $(VANILLA))",
    "SmallJob": "(TARGET.ImageSize < (15 * 1024))",
    "MediumJob": "(TARGET.ImageSize >= (15 * 1024) && TARGET.ImageSize < (50 * 1024))",
    "BigJob": "(TARGET.ImageSize >= (50 * 1024))",
}

# `--desktop`. These are defaults, so a configuration file may replace or extend each of them.
GIVING_WAY = {
    # A job that has just been started or continued must not be suspended for the same keystroke.
    "KeyboardBusy": "(KeyboardIdle < min({$(MINUTE), $(StartIdleTime), $(ContinueIdleTime)}))",
    "START": "(KeyboardIdle >= $(StartIdleTime) && $(CPUIdle))",
    "WANT_SUSPEND": "True",
    "SUSPEND": "$(MachineBusy)",
    "CONTINUE": "(KeyboardIdle >= $(ContinueIdleTime) && $(CPUIdle))",
    "PREEMPT": '(Activity == "Suspended" && $(ActivityTimer) > $(MaxSuspendTime))',
}

# What `use CATEGORY : NAME` sets, with the meaning that it has in HTCondor.
TEMPLATES: dict[str, dict[str, str]] = {
    "policy:desktop": {
        "START": '(KeyboardIdle > $(StartIdleTime) && ($(CPUIdle) || State != "Unclaimed"))',
        "WANT_SUSPEND": "(($(SmallJob) || $(KeyboardNotBusy) || $(IsVanilla)) && ($(SUSPEND)))",
        "SUSPEND": "($(KeyboardBusy) || ($(CpuBusyTimer) > 120 && $(ActivationTimer) > 90))",
        "CONTINUE": "($(CPUIdle) && $(ActivityTimer) > 10 && KeyboardIdle > $(ContinueIdleTime))",
        "PREEMPT": '((Activity == "Suspended" && $(ActivityTimer) > $(MaxSuspendTime))'
        " || (SUSPEND && WANT_SUSPEND == False))",
        "WANT_VACATE": "($(ActivationTimer) > 600 || $(IsVanilla))",
        "KILL": "False",
        "MaxJobRetirementTime": "0",
    },
    "policy:always_run_jobs": {
        "START": "True",
        "WANT_SUSPEND": "False",
        "SUSPEND": "False",
        "CONTINUE": "True",
        "PREEMPT": "False",
        "WANT_VACATE": "True",
        "KILL": "False",
    },
    "feature:policy_expr_fragments": {},
    "feature:gpus": {"STARTD_DETECT_GPUS": "True"},
}
