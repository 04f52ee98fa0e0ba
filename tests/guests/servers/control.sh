#!/bin/sh
# control start|restart PORT SERVICE...: returns once the services listen on that port.
set -e
action=$1
listening=$(printf ':%04X 0*:0000 0A' "$2")
shift 2
for name; do
    service "$name" "$action" </dev/null >/dev/null
done
while sleep 0.5; ! grep -qs "$listening" /proc/net/tcp /proc/net/tcp6; do :; done
echo ready
