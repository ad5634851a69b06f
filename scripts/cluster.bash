# shellcheck shell=bash
# For scripts that run pfs-server on this host. It makes the folder $work, and on exit ends the
# script's background jobs and removes the folder. The programs are taken from PATH.

work=$(mktemp -d)
clean_up() {
  local jobs
  mapfile -t jobs < <(jobs -p)
  kill "${jobs[@]}" 2>/dev/null || true
  wait
  chmod -R u+rwX "$work" && rm -rf "$work"
}
trap clean_up EXIT

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# wait_until WHAT COMMAND...
wait_until() {
  local deadline=$((SECONDS + 120))
  until "${@:2}"; do
    ((SECONDS < deadline)) || fail "gave up waiting for $1"
    sleep 0.05
  done
}

# start_server COMMAND...: runs it in the background until it says "ready", and sets $addresses.
start_server() {
  local said
  said=$(mktemp -p "$work")
  "$@" >"$said" <&0 &
  wait_until "$1 to start" has_spoken "$!" "$said"
  # shellcheck disable=SC2034 # The caller reads it.
  read -r _ addresses <"$said" || fail "$1 did not start"
}
has_spoken() { [[ -s $2 ]] || ! kill -0 "$1" 2>/dev/null; }

# write_config ADDRESSES...: one server for each, called s1, s2 and so on.
write_config() {
  local number
  [[ -e $work/secret ]] || (umask 077 && head -c 32 /dev/urandom >"$work/secret")
  export PFS_CONFIG=$work/pfs.toml
  {
    echo 'secret_file = "secret"'
    for ((number = 1; number <= $#; number++)); do
      printf '[[server]]\nname = "s%d"\naddress = "%s"\ndata = "s%d"\n' $number "${!number}" $number
    done
  } >"$PFS_CONFIG"
}

# start_cluster COUNT: servers call each other, so their addresses are settled first. They are loopback's, drawn at
# random, with a port that a file system in use on this host would not have.
start_cluster() {
  local number chosen=() network=127.$((2 + RANDOM % 250)).$((RANDOM % 256))
  for ((number = 1; number <= $1; number++)); do chosen+=("tcp://$network.$number:23334"); done
  write_config "${chosen[@]}"
  for ((number = 1; number <= $1; number++)); do start_server pfs-server --name "s$number"; done
}
