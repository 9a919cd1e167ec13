#!/bin/sh
# Nodes meet as hand-written MPI wrappers have them do: through the spool folder and the job's ad.
set -eu
chirp=$(condor_config_val libexec)/condor_chirp
spool=$_CONDOR_REMOTE_SPOOL_DIR
me=$_CONDOR_PROCNO

echo "key of node $me" > own.key
$chirp put -perm 0700 own.key "$spool/$me.key"
echo "$me $($chirp get_job_attr EnteredCurrentStatus)" | $chirp put -mode cwa - "$spool/contact"
rm own.key

if [ "$me" != 0 ]; then
    while port=$($chirp get_job_attr LeaderPort); [ "$port" = UNDEFINED ]; do sleep 0.2; done
    echo "the leader is at $port"
    exit
fi

# Every node must have been told the same starting time.
start=$($chirp get_job_attr EnteredCurrentStatus)
until $chirp fetch "$spool/contact" contact && [ "$(grep -c " $start$" contact)" = "$_CONDOR_NPROCS" ]; do
    sleep 0.2
done
sort contact | while read -r node _; do
    $chirp fetch "$spool/$node.key" -
    $chirp remove "$spool/$node.key"
done
$chirp getdir "$spool"
$chirp set_job_attr LeaderPort 4444
