# shellcheck shell=sh disable=SC2154,SC2034
# What commands print. Only its end is kept, in memory, and it is masked before anyone sees it.
end_mark=muster-end-$$ secrets=

# Longest first, so that a secret inside another leaves no part of that one showing.
collect_secrets() {
  secrets=$(
    use_c_locale
    for file in "$credentials"/* "$credentials"/.[!.]* "$state/token" "$state/key"; do
      if [ -f "$file" ]; then cat "$file" && echo && encode <"$file" && echo && base64 <"$file"; fi
    done | tr -d '\000\r' | while read -r line; do
      [ ${#line} -lt 3 ] || printf '%s %s\n' ${#line} "$line"
    done | sort -rn | cut -d' ' -f2-
  )
}

# The end of the file $1, with every line of $secrets masked. A line that has not ended may stop in the middle of a
# secret, and is left out.
scrubbed_tail() (
  set -f
  use_c_locale
  IFS=$nl
  # A line that was cut may start in the middle of one, which masking makes at most three times as long.
  longest=${secrets%%"$nl"*} unsafe_bytes=0
  if [ $(($(wc -c <"$1"))) -gt 32768 ]; then unsafe_bytes=$((${#longest} * 3 + 1)); fi
  tail -c 32768 "$1" | tr -d '\000' | tr '\r' '\n' | sed "s/$end_mark//" | while read -r line; do
    for secret in $secrets; do
      clean=
      while :; do
        case $line in *"$secret"*) ;; *) break ;; esac
        before=${line%%"$secret"*}
        clean="$clean$before********"
        line=${line#"$before$secret"}
      done
      line=$clean$line
    done
    [ $unsafe_bytes = 0 ] || line=$(printf %s "$line" | tail -c +$unsafe_bytes)
    unsafe_bytes=0
    printf '%s\n' "$line"
  done
)

# Keeps the end of standard input in the file $1, up to the mark. What a daemon prints after that is thrown away:
# closing the pipe would kill the daemon, and waiting for its end would hang.
keep_tail() {
  until grep -q $end_mark "$1"; do
    dd bs=65536 count=1 >"$1.read" || break
    [ -s "$1.read" ] || break
    tail -c 32768 "$1" | cat - "$1.read" >"$1.new" && mv -f "$1.new" "$1"
  done
  exec 3<&0
  cat <&3 &
}

# Runs a command with its output in the file $run/output.$1, and then sets $code and the scrubbed $output.
capture() {
  output_file=$run/output.$1
  shift
  true >"$output_file"
  code=$({
    {
      ("$@") 3>&-
      echo $? >&3
      echo $end_mark
    } 2>&1 | keep_tail "$output_file" >/dev/null 2>&1 3>&-
  } 3>&1 9>&-)
  code=${code:-255} output=$(scrubbed_tail "$output_file")
  rm -f "$output_file"*
}

encode_tail() { tail -c 4096 | encode; }

# The JSON members that say how the last captured command ended.
outcome_members() { printf '"exitCode":%s,"output":"%s"' "$code" "$(printf %s "$output" | encode_tail)"; }

log_outcome() { printf '== %s: exit code %s\n%s\n' "$1" "$code" "$output" >>"$log_file"; }
