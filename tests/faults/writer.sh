#!/bin/sh
# Usage: writer.sh SHARED_FOLDER JOB SECONDS. With "long" for SECONDS, it runs until go.JOB or go exists.
# The writing is done by a child in a session of its own, which has lost its parent and never stops.
shared=$1 job=$2 seconds=$3

if [ "$4" ]; then
    trap '' HUP INT TERM
    read -r host < /proc/sys/kernel/hostname
    write() { read -r time _ < /proc/uptime && echo "$job $1 $host $time" >> "$shared/journal"; }
    write "$4"
    echo written
    exec > /dev/null
    while sleep 0.2; write "$4"; do :; done
    exit
fi

read -r run < /proc/sys/kernel/random/uuid
[ "$(setsid -f sh "$0" "$shared" "$job" "$seconds" "$run")" = written ] || exit 1
if [ "$seconds" = long ]; then
    until [ -e "$shared/go" ] || [ -e "$shared/go.$job" ] || [ ! -d "$shared" ]; do sleep 0.2; done
else
    sleep "$seconds"
fi
echo "$run" > "result.$job"
