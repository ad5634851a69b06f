# shellcheck shell=bash disable=SC2034
set -euo pipefail
build=$1
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=../../scripts/cluster.bash
source "$root/scripts/cluster.bash"

# With the programs that PATH finds, and the default methods.
copy_in_and_out() {
  start_cluster 2
  head -c 5000000 /dev/urandom >"$work/sent"
  pfs-cp "$work/sent" pfs:/file
  [[ $(pfs stat /file) == *" over s"?", s"?* ]] || fail "the file is not on both servers: $(pfs stat /file)"
  BMI_METHODS=ib,tcp pfs-cp pfs:/file "$work/received"
  cmp "$work/sent" "$work/received"
}

skip() {
  echo "skipped: $*"
  [[ ${CI:-} ]] && exit 1 || exit 77
}
