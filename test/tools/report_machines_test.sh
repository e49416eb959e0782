#!/usr/bin/env bash
# stretto-report spans machines, which here are two network namespaces with their own host names.
source "$(dirname "$0")/expect.sh"
has_transport ucp || skip "needs tl/ucp"
if [[ ${1:-} != inside ]]; then
  isolated=(unshare --map-root-user --net --uts --mount)
  "${isolated[@]}" sh -c 'ip link add one type veth && mount -t sysfs sysfs /sys' ||
    skip "needs iproute2 and user namespaces"
  "${isolated[@]}" "$0" inside
  exit
fi
cd "$scratch"
export CUDA_VISIBLE_DEVICES='' UCX_NET_DEVICES=wire
# The variables of torchrun.
export TORCHELASTIC_RUN_ID=test WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 MASTER_PORT=1
report=("$STRETTO_PREFIX/bin/stretto-report" -e 16 --calls 1 -s "host,sweeps" -o report)

unshare --net --uts --mount sleep 300 &
second=$!
trap 'kill $second; rm -rf "$scratch"' EXIT
until [[ $(<"/proc/$second/comm") == sleep ]]; do sleep 0.01; done
on_second=(nsenter --target "$second" --net --uts --mount --wd="$PWD")
ip link add wire type veth peer name wire netns "$second"
# shellcheck disable=SC2016  # For the other shell.
set_up='hostname "$0" && mount -t sysfs sysfs /sys && ip address add "$1/24" dev wire &&
  ip link set wire up && ip link set lo up'
sh -c "$set_up" first 10.0.0.1
"${on_second[@]}" sh -c "$set_up" second 10.0.0.2
# UCX passes over a device until the kernel has noticed its carrier, which may take a second.
has_carrier='until grep -qx up /sys/class/net/wire/operstate; do sleep 0.05; done'
timeout 10 sh -c "$has_carrier"
"${on_second[@]}" timeout 10 sh -c "$has_carrier"

# Ranks alternate between the machines, so that each link of the ring crosses.
RANK=1 "${on_second[@]}" timeout 120 "${report[@]}" &
RANK=2 timeout 120 "${report[@]}" &
RANK=3 "${on_second[@]}" timeout 120 "${report[@]}" &
RANK=0 succeeds "${report[@]}"
prints '^Machines: +first, second$' '^fallback every collective between nodes: .* over tcp/wire' \
  '^ok +host memory: 7 cases right'
succeeds cat report/report.md
prints '\| every collective within a node \| ok \| 2 ranks, 1 node' '\| 4 ranks, 2 nodes'
prints_times 0 'stands for'
