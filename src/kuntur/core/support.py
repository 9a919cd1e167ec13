"""The job attributes that HTCondor acts on and this release does not. None is ignored in silence."""

from collections.abc import Iterable

from kuntur.errors import KunturError
from kuntur.protocol.jobs import ABSENT

VANILLA = "5"
UNIVERSES = {
    "1": "standard",
    "7": "scheduler",
    "9": "grid",
    "10": "java",
    "11": "parallel",
    "12": "local",
    "13": "vm",
}

# Attribute: its submit command, and the values that ask for nothing.
NOT_ACTED_ON: dict[str, tuple[str, tuple[str, ...]]] = {
    "acctgroup": ("accounting_group", ()),
    "allowedexecuteduration": ("allowed_execute_duration", ()),
    "allowedjobduration": ("allowed_job_duration", ()),
    "concurrencylimits": ("concurrency_limits", ()),
    "concurrencylimitsexpr": ("concurrency_limits_expr", ()),
    "cronminute": ("cron_minute", ()),
    "cronhour": ("cron_hour", ()),
    "crondayofmonth": ("cron_day_of_month", ()),
    "cronmonth": ("cron_month", ()),
    "crondayofweek": ("cron_day_of_week", ()),
    "deferraltime": ("deferral_time", ()),
    "encryptexecutedirectory": ("encrypt_execute_directory", ("false",)),
    "holdkillsig": ("hold_kill_sig", ()),
    "isnoopjob": ("noop_job", ("false",)),
    "jobadinformationattrs": ("job_ad_information_attrs", ()),
    "jobmaterializelimit": ("max_materialize", ()),
    "jobmaterializemaxidle": ("max_idle", ()),
    "jobnotification": ("notification", ("0",)),
    "leavejobinqueue": ("leave_in_queue", ("false",)),
    "onexithold": ("on_exit_hold", ("false",)),
    "onexitremove": ("on_exit_remove, max_retries or retry_until", ("true",)),
    "outputdestination": ("output_destination", ()),
    "periodichold": ("periodic_hold", ("false",)),
    "periodicrelease": ("periodic_release", ("false",)),
    "periodicremove": ("periodic_remove", ("false",)),
    "periodicvacate": ("periodic_vacate", ("false",)),
    "rank": ("rank", ("0", "0.0")),
    "removekillsig": ("remove_kill_sig", ()),
    "streamerr": ("stream_error (a job that runs in place always streams)", ("false",)),
    "streamout": ("stream_output (a job that runs in place always streams)", ("false",)),
    "successcheckpointexitcode": ("checkpoint_exit_code", ()),
    "transferinputremaps": ("transfer_input_remaps", ()),
    "userlogusexml": ("log_xml", ("false",)),
    "whentotransferoutput": ("when_to_transfer_output other than ON_EXIT", ('"ON_EXIT"', '"NEVER"')),
    "x509userproxy": ("x509userproxy", ()),
}


def check_support(attributes: Iterable[tuple[str, list[str]]]) -> list[str]:
    ignored: dict[str, None] = {}
    for name, texts in attributes:
        key = name.lower()
        if key == "jobuniverse" and (others := set(texts) - {VANILLA, ABSENT}):
            universe = UNIVERSES.get(min(others), min(others)[:20])
            raise KunturError(f"This release cannot run the {universe} universe. Use universe = vanilla.")
        if key in NOT_ACTED_ON:
            command, harmless = NOT_ACTED_ON[key]
            if any(text != ABSENT and text not in harmless for text in texts):
                ignored[command] = None
        elif any("$$(" in text for text in texts):
            ignored["$$() substitution"] = None
    return [f"this release of Kuntur does not act on {command}." for command in ignored]
