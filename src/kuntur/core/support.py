"""The job attributes that HTCondor acts on and this release does not. None is ignored in silence."""

from collections.abc import Iterable

from kuntur.core.matching import REQUESTS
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

_Row = tuple[str, tuple[str, ...]]
_OFF, _ZERO = ("false",), ("0", "0.0")

# Attribute: its submit command, and the values that ask for nothing. An attribute that only qualifies
# another, as PeriodicHoldReason does, has no row of its own.
NOT_ACTED_ON: dict[str, _Row] = {
    "accountinggroup": ("accounting_group, accounting_group_user or nice_user", ()),
    "allowedexecuteduration": ("allowed_execute_duration", ()),
    "allowedjobduration": ("allowed_job_duration", ()),
    "checkpointdestination": ("checkpoint_destination", ()),
    "commoninputfiles": ("transfer_common_input", ()),
    "concurrencylimits": ("concurrency_limits", ()),
    "coresize": ("coresize", ()),
    "crondayofmonth": ("cron_day_of_month", ()),
    "crondayofweek": ("cron_day_of_week", ()),
    "cronhour": ("cron_hour", ()),
    "cronminute": ("cron_minute", ()),
    "cronmonth": ("cron_month", ()),
    "dagmannodeslog": ("dagman_log", ()),
    "deferraltime": ("deferral_time", ()),
    "ec2accesskeyid": ("aws_access_key_id_file", ()),
    "encryptexecutedirectory": ("encrypt_execute_directory", _OFF),
    "eraseoutputanderroronrestart": ("erase_output_and_error_on_restart", ("true",)),
    "holdkillsig": ("hold_kill_sig", ()),
    "isnoopjob": ("noop_job", _OFF),
    "jobadinformationattrs": ("job_ad_information_attrs", ()),
    "jobmachineattrs": ("job_machine_attrs", ()),
    "jobmaterializelimit": ("max_materialize", ()),
    "jobmaterializemaxidle": ("max_idle", ()),
    "jobnotification": ("notification", _ZERO),
    "jobstarterlog": ("starter_log", ()),
    "killsigtimeout": ("kill_sig_timeout", ()),
    "lastmatchlistlength": ("match_list_length", _ZERO),
    "leavejobinqueue": ("leave_in_queue", _OFF),
    "manifestdesired": ("manifest", _OFF),
    "manifestdir": ("manifest_dir", ()),
    "maxtransferinputmb": ("max_transfer_input_mb", ("-1",)),
    "maxtransferoutputmb": ("max_transfer_output_mb", ("-1",)),
    "mountunderscratch": ("mount_under_scratch", ()),
    "nextjobstartdelay": ("next_job_start_delay", _ZERO),
    "oauthservicesneeded": ("use_oauth_services", ()),
    "onexithold": ("on_exit_hold", _OFF),
    "onexitremove": ("on_exit_remove, max_retries or retry_until: no job is tried again", ("true",)),
    "outputdestination": ("output_destination", ()),
    "outputdirectory": ("output_directory", ()),
    "periodichold": ("periodic_hold", _OFF),
    "periodicrelease": ("periodic_release", _OFF),
    "periodicremove": ("periodic_remove", _OFF),
    "periodicvacate": ("periodic_vacate", _OFF),
    "primaryunixgroup": ("primary_unix_group", ()),
    "publicinputfiles": ("public_input_files", ()),
    "rank": ("rank", _ZERO),
    "remoteiwd": ("remote_initialdir", ()),
    "removekillsig": ("remove_kill_sig", ()),
    "scitokensfile": ("scitokens_file", ()),
    "skipifdataflow": ("skip_if_dataflow", _OFF),
    "stacksize": ("stack_size", ()),
    "streamerr": ("stream_error (a job that runs in place always streams)", _OFF),
    "streamin": ("stream_input (a job that runs in place always streams)", _OFF),
    "streamout": ("stream_output (a job that runs in place always streams)", _OFF),
    "submiteventnotesattrs": ("submit_event_notes_attrs", ()),
    "successcheckpointexitcode": ("checkpoint_exit_code", ()),
    "transfercheckpoint": ("transfer_checkpoint_files", ()),
    "transferinputremaps": ("transfer_input_remaps", ()),
    "transferplugins": ("transfer_plugins", ()),
    "transformonevict": ("retry_request_memory or retry_request_disk", ()),
    "userlogexecuteeventattrs": ("ulog_execute_attrs", ()),
    "userlogusexml": ("log_xml", _OFF),
    "wantcontainer": ("container_image or docker_image", _OFF),
    "wantdocker": ("docker_image", _OFF),
    "wantioproxy": ("want_io_proxy", _OFF),
    "wantjobnetworking": ("want_job_networking", ("true",)),
    "wantparallelscheduling": ("want_parallel_scheduling", _OFF),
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
        if row := NOT_ACTED_ON.get(key) or _uncounted_resource(key):
            command, harmless = row
            if any(text != ABSENT and text not in harmless for text in texts):
                ignored[command] = None
        elif any("$$(" in text for text in texts):
            ignored["$$() substitution"] = None
    return [f"this release of Kuntur does not act on {command}." for command in ignored]


def _uncounted_resource(key: str) -> _Row | None:
    """The job's Requirements find a machine that has the resource, but other jobs may be using it."""
    if key.startswith("request") and key not in REQUESTS:
        return f"request_{key.removeprefix('request')[:80]}, beyond choosing a machine that has enough", _ZERO
    return None
