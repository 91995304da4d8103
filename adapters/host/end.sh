#!/bin/sh
# Ends the processes that $1 matches, with all their descendants.

parents() {
  if [ -r /proc/self/stat ]; then
    grep -hs '' /proc/[0-9]*/stat | sed 's/ (.*) . / /'
  else
    ps -A -o pid= -o ppid=
  fi
}

tree=$(parents | awk -v roots="$(processes_matching "$1")" '
  { parent[$1] = $2 }
  END {
    for (i = split(roots, root, " "); i > 0; i--) ours[root[i]] = 1
    for (pid in parent) {
      for (up = pid; up in parent && !(up in ours) && up != parent[up]; ) up = parent[up]
      if (up in ours) print pid
    }
  }')

is_alive() { [ -d "/proc/$1" ] || ps -p "$1" >/dev/null 2>&1; }

# All or none, since a process that outlived its marked parent could no longer be waited for.
as_owner=
for pid in $tree; do
  if ! kill -0 "$pid" 2>/dev/null && is_alive "$pid"; then
    as_owner='sudo -n'
    sudo -n kill -0 $$ || exit
  fi
done

# shellcheck disable=SC2086 # Each id is a word.
send() { $as_owner kill "-$1" $tree 2>/dev/null; }

any_alive() {
  for pid in $tree; do
    if is_alive "$pid"; then return 0; fi
  done
  return 1
}

send TERM
for _ in 1 2 3; do
  any_alive || exit 0
  sleep 1
done
send KILL
exit 0
