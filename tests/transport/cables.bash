# shellcheck shell=bash
# Moves the script, whose first argument is the folder of programs, into a network namespace of its own.
# Two veth pairs join that to a second one, where "${on_server[@]}" runs a command: nearN is 10.0.N.2, and
# farN is 10.0.N.1. Each fault below takes N.
PATH=$1:$PATH:/usr/sbin:/sbin
if [[ ! ${HAS_OWN_NETWORK:-} ]]; then
  if ! unshare --map-root-user --net ip link add name a type veth peer name b; then
    echo "skipped: this user cannot make a network namespace with a veth pair"
    [[ ${CI:-} ]] && exit 1 || exit 77
  fi
  HAS_OWN_NETWORK=1 exec unshare --map-root-user --net "$0" "$@"
fi
# shellcheck source=../../scripts/cluster.bash
source "$(dirname "$0")/../../scripts/cluster.bash"

unshare --net tail -f --pid $$ /dev/null &
far=$!
is_apart() { [[ $(readlink /proc/$far/ns/net) != "$(readlink /proc/$$/ns/net)" ]]; }
wait_until "the server's namespace" is_apart
on_server=(nsenter --target "$far" --net)
ip link set lo up
"${on_server[@]}" ip link set lo up
for cable in 1 2; do
  ip link add name near$cable type veth peer name far$cable netns "$far"
  ip address add 10.0.$cable.2/24 dev near$cable
  ip link set near$cable up
  "${on_server[@]}" ip address add 10.0.$cable.1/24 dev far$cable
  "${on_server[@]}" ip link set far$cable up
done

down() { "${on_server[@]}" ip link set "far$1" down; }
down_ends() { "${on_server[@]}" ip link set "far$1" up; }
silence() { "${on_server[@]}" nft "add table inet cut; add chain inet cut in { type filter hook input priority 0; };
  add chain inet cut out { type filter hook output priority 0; };
  add rule inet cut in iifname far$1 drop; add rule inet cut out oifname far$1 drop"; }
silence_ends() { "${on_server[@]}" nft delete table inet cut; }
