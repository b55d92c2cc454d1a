# shellcheck shell=sh disable=SC2154,SC2034
# The boot. Each finished step is recorded, so it can be run again at any point.

flush_state() { [ -n "$root" ] || sync; }

# Overwrites before it deletes, where the system can.
erase() {
  for doomed; do
    if [ -d "$doomed" ]; then
      for inner in "$doomed"/*; do [ ! -f "$inner" ] || [ -h "$inner" ] || shred "$inner" 2>/dev/null; done
    fi
    rm -rf "$doomed"
  done
}

# On GCP and OCI the script is part of the metadata, which cloud-init copies to a file that anyone can read.
scrub_public_copy() {
  public=$root/run/cloud-init/instance-data.json
  [ ! -f "$public" ] || sed -Ei 's/^( *"(user_data|instance.data)": )".*"/\1""/' "$public"
}

# cloud-init fetches user data again on every boot, so this runs after it each time.
scrub_user_data() {
  for folder in "$root"/var/lib/cloud/instances/*; do
    for copy in "$folder"/user-data.txt* "$folder/cloud-config.txt" "$folder/obj.pkl" "$folder"/scripts/part-*; do
      [ ! -f "$copy" ] || shred -u "$copy" 2>/dev/null || rm -f "$copy"
    done
  done
  rm -f "$root/run/cloud-init/instance-data-sensitive.json" "$root/run/cloud-init/combined-cloud-config.json"
  scrub_public_copy
  optional scrub_cloud_copies
}

remove_credentials() {
  rm -rf "$credentials" "$run/output" "$run/token.curl" "$run/fresh" "$run/stage"
}

# After this, nothing on the node can get the credentials again.
end_boot() {
  remove_credentials
  erase "$state/parked"
  store "$1" "$2"
  shred -u "$state/token" 2>/dev/null || rm -f "$state/token"
  flush_state
}

# Ends the boot at the stage named $1 (as JSON), with exit code $2 and the scrubbed output $3.
fail() {
  say "$1 failed with exit code $2"
  printf '%s\n' "$3" | tail -n 20
  end_boot failed ",\"step\":$1,\"exitCode\":$2,\"output\":\"$(printf %s "$3" | tail -c 4096 | encode)\""
  optional report_failure
  exit 1
}

# Runs a command as the stage named $1 (as JSON). Its output stays in memory until it is scrubbed.
stage() {
  stage_name=$1
  shift
  say "running $stage_name"
  optional report_progress "$stage_name"
  "$@" >"$run/output" 2>&1
  code=$?
  output=$(scrubbed_tail "$run/output")
  rm -f "$run/output"
  printf '== %s: exit code %s\n%s\n' "$stage_name" $code "$output" >>"$log_file"
  [ $code = 0 ] || fail "$stage_name" $code "$output"
}

optional_stage() { if defined "$2"; then stage "\"$1\"" "$2"; fi; }

set_hostname() {
  has set-hostname || return 0
  (umask 022 && printf '%s\n' "$(get node-name)" >"$root/etc/hostname") || return
  [ -z "$root" ] || return 0
  [ ! -d /etc/cloud/cloud.cfg.d ] || (umask 022 && echo 'preserve_hostname: true' >/etc/cloud/cloud.cfg.d/99-muster.cfg)
  hostnamectl set-hostname "$(get node-name)" 2>/dev/null || hostname "$(get node-name)"
}

# Longest first, so that a secret inside another leaves no part of that one showing.
collect_secrets() {
  secrets=$(
    use_c_locale
    for file in "$credentials"/* "$credentials"/.[!.]* "$state/token" "$state/key"; do
      if [ -f "$file" ]; then cat "$file" && echo && encode <"$file" && echo && base64 <"$file"; fi
    done | secret_lines | while read -r line; do printf '%s %s\n' ${#line} "$line"; done |
      sort -rn | cut -d' ' -f2-
  )
}

reboot_node() {
  if [ -n "$root" ]; then
    say 'a node in a folder goes on without a reboot'
    return
  fi
  has_systemd || fail '"reboot"' 1 'A step that reboots needs systemd, to resume afterwards.'
  optional park_credentials
  say rebooting
  : >"$run/rebooting"
  flush_state
  systemctl reboot
  code=$?
  # The shutdown may end systemctl itself.
  [ $code = 0 ] || [ $code -gt 128 ] || fail '"reboot"' $code 'systemctl refused to reboot.'
  exit 0
}

run_steps() {
  for step in "$state"/steps/????; do
    if [ ! -f "$step" ] || [ -f "$step.done" ]; then continue; fi
    stage "$(cat "$step.name")" run_script "$step"
    : >"$step.done"
    if has guard-users; then optional apply_guard; fi
    if [ -f "$step.reboot" ]; then reboot_node; fi
  done
}

first_boot() {
  trap 'optional stop_napping; remove_credentials' EXIT
  # A shutdown is no failure: the next boot repeats the step that it interrupted.
  trap 'exit 143' HUP INT TERM
  secrets=
  mkdir -p "$credentials"
  optional_stage trust-ca trust_ca
  obtain_credentials || fail '"credentials"' 1 "The node can't get its credentials."
  collect_secrets
  if has set-hostname; then stage '"hostname"' set_hostname; fi
  optional_stage metadata-guard guard_metadata
  if ! has prepared; then
    optional_stage files write_files
    optional_stage ecr configure_ecr
    store prepared true
  fi
  optional_stage mounts mount_filesystems
  run_steps
  optional_stage ecr-helper check_ecr_helper
  end_boot ready true
  trap - EXIT HUP INT TERM
  say ready
}

# Takes the lock $1 until descriptor 9 is closed.
only_one() {
  exec 9>"$run/$1.lock"
  if found flock && ! flock -n 9; then exit 0; fi
}

boot() {
  only_one boot
  if [ -f "$run/rebooting" ]; then exit 0; fi
  scrub_public_copy
  if has failed; then
    say "the boot failed earlier: see $log_file"
    optional report_failure
    exit 1
  fi
  if has ready; then
    set_hostname
    optional apply_guard
    optional remount_filesystems
  else
    first_boot
  fi
  exec 9>&-
  optional start_agent
}

# Writes the unit muster-$1, which runs this program's command $1, with the [Unit] and [Service] lines $2 and $3.
write_unit() {
  printf '[Unit]\nDescription=Muster %s\n%b\n[Service]\nExecStart=/bin/sh %s %s\n%b\n[Install]\nWantedBy=%s\n' \
    "$1" "$2" "$state/node.sh" "$1" "SyslogIdentifier=muster-$1\n$3" "${4:-multi-user.target}" \
    >"/etc/systemd/system/muster-$1.service" && chmod 644 "/etc/systemd/system/muster-$1.service"
}

start() {
  scrub_user_data
  if ! has_systemd; then
    boot
    return
  fi
  if ! has units; then
    online='Wants=network-online.target\nAfter=network-online.target muster-guard.service'
    # What users' scripts would have in a terminal: $USER, and pipelines that end when their reader does.
    as_root='User=root\nIgnoreSIGPIPE=no'
    # It remains, so that what a step left running is not stopped.
    write_unit boot "$online" "$as_root\nRemainAfterExit=yes\nStandardOutput=journal+console"
    write_unit agent "$online remote-fs.target\nStartLimitIntervalSec=0" "$as_root\nRestart=always\nRestartSec=5\nOOMScoreAdjust=-900"
    write_unit guard 'After=nftables.service iptables.service firewalld.service\nBefore=docker.service containerd.service kubelet.service systemd-user-sessions.service' Type=oneshot
    write_unit scrub After=cloud-final.service Type=oneshot cloud-init.target
    systemctl daemon-reload && systemctl -q enable muster-boot muster-guard muster-scrub || return
    store units true
    flush_state
  fi
  # The second, because cloud-init may still be running, and writes what it finds missing.
  systemctl start --no-block muster-boot muster-scrub
}
