#!/bin/bash
# Usage: stage.sh STAGE
#
# Runs one stage as the user stack. Its output goes to /var/log/test/STAGE.log, and then its exit
# status and its seconds to STAGE.result.

here=$(dirname "$0")

stack() {
    # stack.sh restarts a RabbitMQ that has not finished starting.
    sudo systemctl start rabbitmq-server
    if [[ -e ~/unfinished ]]; then
        unstack_sh
    fi
    touch ~/unfinished
    cp "$here/local.conf" .
    ./stack.sh
    rm ~/unfinished
}

unstack_sh() {
    ./unstack.sh
    # It has deleted all bytecode, which would take an hour to compile again.
    sudo cp -alf /opt/bytecode/. /opt/stack
}

unstack() {
    sudo systemctl stop other-compute
    unstack_sh
    python3 "$here/check_unstacked.py"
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
