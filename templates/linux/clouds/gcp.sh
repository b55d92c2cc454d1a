# shellcheck shell=sh
metadata_targets() { printf '%s 80\n%s 443\n' 169.254.169.254 169.254.169.254 fd20:ce::254 fd20:ce::254; }

# Google's DHCP and network hooks call this script, which then sets the name that it is given here.
pin_hostname() {
  script=$(command -v google_set_hostname) &&
    sed -i -e '/ # muster$/d' -e "1a new_host_name=$(get node-name) # muster" "$script"
}
