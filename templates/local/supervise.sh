#!/bin/sh
# Leads a local node's process group. $1 is the node's folder.
cd "$1" || exit

# A link is made whole or not at all, so of several starts, and a removal, only one wins.
echo $$ >"pid.$$"
ln "pid.$$" pid 2>/dev/null
won=$?
rm -f "pid.$$"
[ $won = 0 ] || exit 0

# Closing the first output tells Muster that the node has started.
exec <user-data >>console.log 2>&1
rm -f user-data
exec 3<&0 </dev/null
sh <&3 3<&- &
exec 3<&-

while [ -f "$1/pid" ]; do sleep 1; done
kill -KILL 0
