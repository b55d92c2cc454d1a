# shellcheck shell=sh disable=SC2154
write_files() {
  for file in "$state"/files/????; do
    target=$root$(cat "$file.path" && echo .)
    target=${target%.}
    if [ -d "$target" ]; then
      printf '%s is a folder.\n' "$target"
      return 1
    fi
    make_folder "${target%/*}" && cp "$file" "$target.new$$" &&
      chmod "$(cat "$file.mode")" "$target.new$$" && mv -f "$target.new$$" "$target" || return
    restore_labels "$target"
  done
}
