#!/bin/sh
# Usage: loopback-only.sh PYTHON ARGUMENTS...
# Runs Python where the only network is loopback, because Ray probes public addresses.
# With a process namespace too, nothing that Ray starts outlives the tests.
set -eu

namespaces="--net --pid --fork --mount-proc --kill-child"
loopback_up="import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"

refusal="$(uname) has no namespaces"
if [ "$(uname)" = Linux ]; then
  # Root may have the others where user namespaces are turned off.
  for user in --map-root-user ""; do
    if refusal=$(LC_ALL=C unshare $user $namespaces true 2>&1); then
      exec unshare $user $namespaces sh -c '"$1" -c "$0" && "$@"; exit $?' "$loopback_up" "$@"
    fi
    case $refusal in
      *"Operation not permitted"* | *"Permission denied"* | *"No space left"* | *"Invalid argument"*) ;;
      *) echo "error: cannot make the namespaces: $refusal" >&2; exit 1 ;;
    esac
  done
fi

cat >&2 <<END
********************************************************************************
WARNING: THE RAY TESTS DID NOT RUN, so executor=ray is untested here.
This machine does not allow the namespaces that they need: $refusal
********************************************************************************
END
