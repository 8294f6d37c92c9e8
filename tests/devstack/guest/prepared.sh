# shellcheck shell=bash disable=SC2034
# Read by local.conf. The image holds all that DevStack would clone and install, so DevStack runs
# offline, except while it fetches and runs plugins.

OFFLINE=True

if ! declare -F devstack_run_plugins > /dev/null; then
    eval "devstack_$(declare -f fetch_plugins)"
    eval "devstack_$(declare -f run_plugins)"
fi

function fetch_plugins {
    # Offline or not, stack.sh would go on to make bindep's environment again.
    VIRTUALENV_CMD=true
    OFFLINE=False devstack_fetch_plugins
}

function run_plugins {
    OFFLINE=False devstack_run_plugins "$@"
}
