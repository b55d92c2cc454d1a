# shellcheck shell=sh
# Comes before the bootstrap on an own host: it notes what is about to change, and stores the teardown steps.
set -e
cd "${MUSTER_CLAIM:?is not set: only Muster configures own hosts}"
mkdir -p steps files mounts

put() { printf %s "$2" >"./$1"; }
put64() { printf %s "$2" | base64 -d >"./$1"; }

# In both, $1 numbers the note. It is written last and once, so that a second run keeps the first one's findings.
keep_file() {
  if [ -e "files/$1" ] || [ -d "$2" ]; then return; fi
  if [ -e "$2" ] || [ -h "$2" ]; then cp -Pp "$2" "files/$1.former"; fi
  put "files/$1" "$2"
}

keep_mount() {
  if [ -e "mounts/$1" ]; then return; fi
  if [ -f /etc/fstab ]; then awk -v at="$2" '$1 !~ /^#/ && ($2 == at || $2 == at "/")' /etc/fstab; fi >"mounts/$1.former"
  if mountpoint -q "$2"; then findmnt -rno SOURCE -M "$2" | tail -n 1 >"mounts/$1.mounted"; fi
  if [ -e "$2" ]; then : >"mounts/$1.existed"; fi
  put "mounts/$1" "$2"
}
