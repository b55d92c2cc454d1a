# shellcheck shell=sh
metadata_targets() { printf '%s 80\n' 169.254.169.254 fd00:ec2::254; }
