#!/bin/bash
# Usage: stage.sh STAGE
#
# Runs one stage as the user stack. Its output goes to /var/log/test/STAGE.log, and then its exit
# status and its seconds to STAGE.result.

here=$(dirname "$0")

stack() {
    if [[ -e ~/unfinished ]]; then
        unstack_sh
    fi
    touch ~/unfinished
    if [[ $HOSTNAME == compute ]]; then
        plug_provider_nic
    fi
    cp "$here/local.conf" .
    ./stack.sh
    rm ~/unfinished
}

# Before the agent starts: a running one can take five minutes to see a known link join a bridge.
plug_provider_nic() {
    sudo systemctl start openvswitch-switch
    sudo ovs-vsctl --may-exist add-br br-ex -- --may-exist add-port br-ex uplink
    sudo ip link set uplink up
}

unstack_sh() {
    ./unstack.sh
    # It has deleted all bytecode, which would take an hour to compile again under emulation.
    sudo cp -alf /opt/bytecode/. /opt/stack
}

unstack() {
    if [[ $HOSTNAME == controller ]]; then
        sudo systemctl stop other-compute
        unstack_sh
    else
        unstack_sh
        python3 "$here/check_unstacked.py"
    fi
}

check() {
    python3 "$here/check_stacked.py"
}

(
    set -e
    cd /opt/stack/devstack
    "${1%-again}"
) > "/var/log/test/$1.log" 2>&1
echo "$? $SECONDS" > "/var/log/test/$1.result"
