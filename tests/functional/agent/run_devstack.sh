#!/bin/bash
# Usage: run_devstack.sh DIR stack|unstack
#
# Runs the plugin's phases in stack.sh's order, with DevStack's own functions, from the copy of
# DevStack in DIR/devstack and its local.conf. Everything is written under DIR. Only sudo and
# systemctl are stand-ins, so this needs no root and starts no service.
# shellcheck disable=SC1090,SC1091,SC2034
set -e

WORK=$1
TOP_DIR=$WORK/devstack
FILES=$TOP_DIR/files

function sudo { "$@"; }
function echo_summary { echo "$@"; }
function record_systemctl { echo "$*" >> "$WORK/systemctl.log"; }

source "$TOP_DIR/functions"
extract_localrc_section "$TOP_DIR/local.conf" "$TOP_DIR/localrc" "$TOP_DIR/.localrc.auto"
source "$TOP_DIR/stackrc"
# With its defaults DevStack would clone other projects and write to /opt/stack.
[[ $DEST == "$WORK"/* ]] || die $LINENO "local.conf was not read"
GetDistro
STACK_USER=$(whoami)
SYSTEMCTL=record_systemctl
SYSTEMD_DIR=$WORK/units
DEVSTACK_VENV=$WORK/venv

if [[ $2 == stack ]]; then
    fetch_plugins
fi
run_phase override_defaults
for library in database rpc_backend apache tls keystone glance nova placement neutron; do
    source "$TOP_DIR/lib/$library"
done
NOVA_CONF=$WORK/nova.conf
NOVA_CPU_CONF=$WORK/nova-cpu.conf
run_phase source

if [[ $2 == stack ]]; then
    run_phase stack pre-install
    # The two lines of lib/nova that matter to us. The rest of it needs a database and root.
    iniset "$NOVA_CONF" filter_scheduler enabled_filters "$NOVA_FILTERS"
    iniset "$NOVA_CONF" DEFAULT state_path "$WORK/state"
    run_phase stack install
    run_phase stack post-config
    cp "$NOVA_CONF" "$NOVA_CPU_CONF"
    run_phase stack post-config    # A second run must change nothing.
    run_phase stack extra
    run_phase stack test-config
else
    run_phase unstack
    run_phase clean
fi
