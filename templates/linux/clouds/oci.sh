# shellcheck shell=sh
metadata_targets() { printf '%s 80\n' 169.254.169.254 fd00:c1::a9fe:a9fe; }
