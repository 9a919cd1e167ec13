"""Every submit command, with its other spellings and the attribute that it sets."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from kuntur.classad import engine
from kuntur.language import values
from kuntur.language.mistakes import BadValue, excerpt
from kuntur.language.submit import series

_DURATION = re.compile(
    r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)", re.I
)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Kind(NamedTuple):
    """How a command's text becomes an attribute's, and whether marks pass through that unharmed."""

    convert: Callable[[str], str]
    keeps_marks: bool = False


def _count(text: str) -> str:
    if (number := values.integer(text)) < 0:
        raise BadValue(f"{number} is negative", "Give 0 or more")
    return str(number)


def _seconds(text: str) -> str:
    if found := _DURATION.fullmatch(text):
        return str(math.ceil(float(found[1]) * _UNIT_SECONDS[found[2][0].lower()]))
    try:
        return _count(text)
    except BadValue:
        raise BadValue(
            f"{excerpt(text)!r} is not a length of time",
            "Give seconds, or a number and s, m, h or d, such as 10m",
        ) from None


STRING = Kind(series.string, keeps_marks=True)
NAME = Kind(lambda text: series.string(values.unquoted(text)), keeps_marks=True)
LIST = Kind(lambda text: series.string(",".join(values.words(text))), keeps_marks=True)
EXPRESSION = Kind(series.expression, keeps_marks=True)
BOOLEAN = Kind(lambda text: engine.value_text(values.boolean(text)))
INTEGER = Kind(lambda text: str(values.integer(text)))
COUNT = Kind(_count)
DURATION = Kind(_seconds)


class Command(NamedTuple):
    """The attribute's name is a spelling too. A command without a `kind` is left to a rule."""

    attribute: str = ""
    kind: Kind | None = None
    also: str = ""


COMMANDS: dict[str, Command] = {
    # The program
    "universe": Command("JobUniverse"),
    "executable": Command("Cmd"),
    "transfer_executable": Command("TransferExecutable"),
    "shell": Command(),
    "arguments": Command("Args", also="arguments2"),
    "environment": Command("Environment", also="environment2"),
    "env": Command("Env"),
    "getenv": Command(also="get_env"),
    "machine_count": Command(also="MachineCount node_count NodeCount"),
    "want_parallel_scheduling": Command("WantParallelScheduling", BOOLEAN),
    "want_io_proxy": Command("WantIOProxy", BOOLEAN),
    "run_as_owner": Command("RunAsOwner", BOOLEAN),
    "load_profile": Command("LoadProfile", BOOLEAN),
    "primary_unix_group": Command("PrimaryUnixGroup", STRING),
    "coresize": Command("CoreSize", INTEGER, also="core_size"),
    "stack_size": Command("StackSize", EXPRESSION),
    "noop_job": Command("IsNoopJob", EXPRESSION),
    "noop_job_exit_code": Command("NoopJobExitCode", EXPRESSION),
    "noop_job_exit_signal": Command("NoopJobExitSignal", EXPRESSION),
    # Containers
    "docker_image": Command("DockerImage"),
    "container_image": Command("ContainerImage"),
    "container_service_names": Command("ContainerServiceNames", STRING),
    "container_target_dir": Command("ContainerTargetDir", NAME),
    "container_is_common": Command("ContainerIsCommon", BOOLEAN),
    "transfer_container": Command("TransferContainer", BOOLEAN),
    "docker_network_type": Command("DockerNetworkType", STRING),
    "docker_pull_policy": Command("DockerPullPolicy", STRING),
    "docker_override_entrypoint": Command("DockerOverrideEntrypoint", BOOLEAN),
    "docker_send_credentials": Command("DockerSendCredentials", BOOLEAN),
    "mount_under_scratch": Command("MountUnderScratch", NAME),
    "want_job_networking": Command("WantJobNetworking", BOOLEAN),
    # Files
    "initialdir": Command("Iwd", also="initial_dir job_iwd"),
    "remote_initialdir": Command("RemoteIwd", STRING),
    "input": Command("In", also="stdin"),
    "output": Command("Out", also="stdout"),
    "error": Command("Err", also="stderr"),
    "stream_input": Command("StreamIn"),
    "stream_output": Command("StreamOut"),
    "stream_error": Command("StreamErr"),
    "transfer_input": Command("TransferIn"),
    "transfer_output": Command("TransferOut"),
    "transfer_error": Command("TransferErr"),
    "should_transfer_files": Command("ShouldTransferFiles"),
    "when_to_transfer_output": Command("WhenToTransferOutput"),
    "transfer_input_files": Command("TransferInput", also="TransferInputFiles"),
    "transfer_output_files": Command("TransferOutput", also="TransferOutputFiles"),
    "transfer_output_remaps": Command("TransferOutputRemaps", NAME),
    "transfer_common_input": Command("CommonInputFiles"),
    "public_input_files": Command("PublicInputFiles"),
    "preserve_relative_paths": Command("PreserveRelativePaths", BOOLEAN),
    "output_destination": Command("OutputDestination", STRING),
    "output_directory": Command("OutputDirectory"),
    "transfer_plugins": Command("TransferPlugins", STRING),
    "max_transfer_input_mb": Command("MaxTransferInputMB", EXPRESSION),
    "max_transfer_output_mb": Command("MaxTransferOutputMB", EXPRESSION),
    "erase_output_and_error_on_restart": Command("EraseOutputAndErrorOnRestart", BOOLEAN),
    "skip_if_dataflow": Command("SkipIfDataflow", BOOLEAN),
    "skip_filechecks": Command(),
    "manifest": Command("ManifestDesired", BOOLEAN),
    "manifest_dir": Command("ManifestDir", STRING),
    "encrypt_execute_directory": Command("EncryptExecuteDirectory", BOOLEAN),
    "encrypt_input_files": Command("EncryptInputFiles", STRING),
    "encrypt_output_files": Command("EncryptOutputFiles", STRING),
    "dont_encrypt_input_files": Command("DontEncryptInputFiles", STRING),
    "dont_encrypt_output_files": Command("DontEncryptOutputFiles", STRING),
    # Checkpoints
    "checkpoint_exit_code": Command("SuccessCheckpointExitCode", INTEGER),
    "checkpoint_interval": Command("CheckpointInterval", DURATION),
    "checkpoint_destination": Command("CheckpointDestination", STRING),
    "transfer_checkpoint_files": Command("TransferCheckpoint", STRING),
    # Credentials
    "x509userproxy": Command("x509userproxy"),
    "use_x509userproxy": Command(),
    "delegate_job_gsi_credentials_lifetime": Command("DelegateJobGSICredentialsLifetime", INTEGER),
    "scitokens_file": Command("ScitokensFile"),
    "use_scitokens": Command(also="use_scitoken"),
    "use_oauth_services": Command("OAuthServicesNeeded", LIST, also="UseOAuthServices"),
    "aws_region": Command("AWSRegion", STRING),
    "aws_access_key_id_file": Command(
        "EC2AccessKeyId", STRING, "s3_access_key_id_file gs_access_key_id_file"
    ),
    "aws_secret_access_key_file": Command(
        "EC2SecretAccessKey", STRING, "s3_secret_access_key_file gs_secret_access_key_file"
    ),
    # Logs, names and mail
    "log": Command("UserLog"),
    "dagman_log": Command("DAGManNodesLog"),
    "log_xml": Command("UserLogUseXML", BOOLEAN),
    "starter_log": Command("JobStarterLog"),
    "starter_debug": Command("JobStarterDebug", NAME),
    "submit_event_notes": Command("SubmitEventNotes", STRING),
    "submit_event_user_notes": Command("SubmitEventUserNotes", STRING),
    "submit_event_notes_attrs": Command("SubmitEventNotesAttrs", STRING),
    "ulog_execute_attrs": Command("UserLogExecuteEventAttrs", STRING),
    "job_ad_information_attrs": Command("JobAdInformationAttrs", STRING),
    "job_machine_attrs": Command("JobMachineAttrs", STRING),
    "job_machine_attrs_history_length": Command("JobMachineAttrsHistoryLength", COUNT),
    "match_list_length": Command("LastMatchListLength", INTEGER),
    "batch_name": Command("JobBatchName", NAME),
    "batch_id": Command("JobBatchId", NAME),
    "jobset": Command("JobSetName", NAME),
    "description": Command("JobDescription", STRING),
    "dag_node_name": Command("DAGNodeName", STRING),
    "dagman_job_id": Command("DAGManJobId", COUNT),
    "notification": Command("JobNotification"),
    "notify_user": Command("NotifyUser", STRING),
    "email_attributes": Command("EmailAttributes", LIST),
    # Resources and matching
    "request_cpus": Command("RequestCpus"),
    "request_memory": Command("RequestMemory"),
    "request_disk": Command("RequestDisk"),
    "request_gpus": Command("RequestGPUs"),
    "retry_request_memory": Command(),
    "retry_request_memory_increase": Command(),
    "retry_request_memory_max": Command(),
    "retry_request_disk": Command(),
    "require_gpus": Command("RequireGPUs"),
    "gpus_minimum_capability": Command("GPUsMinCapability"),
    "gpus_maximum_capability": Command("GPUsMaxCapability"),
    "gpus_minimum_memory": Command("GPUsMinMemory"),
    "gpus_minimum_runtime": Command("GPUsMinRuntime"),
    "cuda_version": Command("CUDAVersion"),
    "image_size": Command("ImageSize"),
    "disk_usage": Command("DiskUsage"),
    "requirements": Command("Requirements"),
    "rank": Command("Rank", EXPRESSION, also="preferences"),
    "concurrency_limits": Command(),
    "concurrency_limits_expr": Command(),
    # Whose turn it is
    "priority": Command("JobPrio", INTEGER, also="prio"),
    "nice_user": Command(also="NiceUser"),
    "accounting_group": Command("AccountingGroup"),
    "accounting_group_user": Command("AcctGroupUser"),
    "project_name": Command("ProjectName", STRING),
    "max_idle": Command("JobMaterializeMaxIdle", EXPRESSION, also="materialize_max_idle"),
    "max_materialize": Command("JobMaterializeLimit", INTEGER),
    "next_job_start_delay": Command("NextJobStartDelay", EXPRESSION),
    "keep_claim_idle": Command("KeepClaimIdle", EXPRESSION),
    "deferral_time": Command("DeferralTime", EXPRESSION),
    "deferral_window": Command("DeferralWindow", EXPRESSION, also="cron_window CronWindow"),
    "deferral_prep_time": Command("DeferralPrepTime", EXPRESSION, also="cron_prep_time CronPrepTime"),
    "cron_minute": Command("CronMinute", STRING),
    "cron_hour": Command("CronHour", STRING),
    "cron_day_of_month": Command("CronDayOfMonth", STRING),
    "cron_month": Command("CronMonth", STRING),
    "cron_day_of_week": Command("CronDayOfWeek", STRING),
    # Policy
    "hold": Command(),
    "leave_in_queue": Command("LeaveJobInQueue", EXPRESSION),
    "periodic_hold": Command("PeriodicHold", EXPRESSION),
    "periodic_hold_reason": Command("PeriodicHoldReason", EXPRESSION),
    "periodic_hold_subcode": Command("PeriodicHoldSubCode", EXPRESSION),
    "periodic_release": Command("PeriodicRelease", EXPRESSION),
    "periodic_remove": Command("PeriodicRemove", EXPRESSION),
    "periodic_vacate": Command("PeriodicVacate", EXPRESSION),
    "on_exit_hold": Command("OnExitHold", EXPRESSION),
    "on_exit_hold_reason": Command("OnExitHoldReason", EXPRESSION),
    "on_exit_hold_subcode": Command("OnExitHoldSubCode", EXPRESSION),
    "on_exit_remove": Command("OnExitRemove"),
    "max_retries": Command("JobMaxRetries"),
    "success_exit_code": Command("JobSuccessExitCode"),
    "retry_until": Command(),
    "allowed_job_duration": Command("AllowedJobDuration", EXPRESSION),
    "allowed_execute_duration": Command("AllowedExecuteDuration", EXPRESSION),
    "job_lease_duration": Command("JobLeaseDuration"),
    "job_max_vacate_time": Command("JobMaxVacateTime", EXPRESSION),
    "max_job_retirement_time": Command("MaxJobRetirementTime", EXPRESSION),
    "want_graceful_removal": Command("WantGracefulRemoval", EXPRESSION),
    "kill_sig": Command("KillSig"),
    "remove_kill_sig": Command("RemoveKillSig"),
    "hold_kill_sig": Command("HoldKillSig"),
    "kill_sig_timeout": Command("KillSigTimeout", INTEGER),
}

# These attributes' names are common names for macros, and HTCondor does not take them as commands either.
_NOT_SPELLINGS = {"in", "out", "err", "transferinput", "transferoutput"}

# A command's keys in order of precedence.
SPELLINGS: dict[str, tuple[str, ...]] = {
    name: tuple(
        key
        for key in f"{name} {command.attribute} {command.also}".lower().split()
        if key not in _NOT_SPELLINGS
    )
    for name, command in COMMANDS.items()
}
COMMAND_BY_KEY = {key: name for name, keys in SPELLINGS.items() for key in keys}
